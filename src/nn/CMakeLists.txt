caravan_module(nn USES kernels layout)
