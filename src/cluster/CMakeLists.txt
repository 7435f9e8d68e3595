caravan_module(cluster USES base)
