caravan_module(model USES base)
