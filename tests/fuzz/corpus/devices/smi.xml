<?xml version="1.0" ?>
<nvidia_smi_log><driver_version>550.54.15</driver_version>
<gpu id="0:1"><product_name>&lt;script&gt;x H100</product_name><uuid>GPU-a</uuid>
<fb_memory_usage><total>81559 MiB</total><used>7 MiB</used></fb_memory_usage>
<utilization><gpu_util>99 %</gpu_util></utilization><temperature><gpu_temp>91 C</gpu_temp></temperature>
<ecc_errors><volatile><dram_uncorrectable>1</dram_uncorrectable></volatile></ecc_errors>
<remapped_rows><remapped_row_pending>Yes</remapped_row_pending></remapped_rows>
<clocks_event_reasons><clocks_event_reason_hw_slowdown>Active</clocks_event_reason_hw_slowdown></clocks_event_reasons>
<mig_devices><mig_device><gpu_instance_id>3</gpu_instance_id></mig_device></mig_devices></gpu>
</nvidia_smi_log>
