caravan_module(search USES estimate)
