caravan_module(routing USES base)
