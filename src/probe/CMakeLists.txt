caravan_module(probe USES kernels comm cluster)
