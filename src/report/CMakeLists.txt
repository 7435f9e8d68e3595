caravan_module(report USES search health)
