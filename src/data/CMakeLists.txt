caravan_module(data USES base)
