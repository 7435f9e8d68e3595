caravan_module(layout USES model cluster)
