caravan_module(estimate USES schedule)
