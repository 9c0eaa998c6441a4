# From the manual and the expected outputs of utkuozdemir/nvidia_gpu_exporter 1.14, which converts to base units itself.
kind: gpu
title: nvidia_gpu_exporter
prefix: nvidia_smi_
port: 9835
switch: leave --query-field-names at AUTO, or list the field there
# Only nvidia_smi_gpu_info has a GPU's index and model, so its UUID stands for the index.
labels: {gpu: uuid, UUID: "GPU-{uuid}"}

sources:
  gpu_utilisation: [{metric: nvidia_smi_utilization_gpu_ratio}]
  gpu_memory_used: [{metric: nvidia_smi_memory_used_bytes}]
  gpu_memory_free: [{metric: nvidia_smi_memory_free_bytes}]
  gpu_power: [{metric: nvidia_smi_power_draw_watts}]
  gpu_temperature: [{metric: nvidia_smi_temperature_gpu}]
  gpu_clock: [{metric: nvidia_smi_clocks_current_sm_clock_hz}]
  gpu_power_throttled: [{metric: nvidia_smi_clocks_event_reasons_counters_sw_power_cap_seconds, needs: a recent driver}]
  gpu_thermal_throttled:
    - {metric: nvidia_smi_clocks_event_reasons_counters_sw_thermal_slowdown_seconds, needs: a recent driver}
  gpu_uncorrectable_errors: [{metric: nvidia_smi_ecc_errors_uncorrected_volatile_total, needs: a GPU with ECC}]
  gpu_remap_failure: [{metric: nvidia_smi_remapped_rows_failure, needs: a GPU that remaps rows}]

lacks:
  gpu_xid_errors: &xids only its NVML backend sees XIDs, as a counter, which tokenpager does not read
  gpu_last_xid: *xids
