caravan_module(schedule USES layout)
