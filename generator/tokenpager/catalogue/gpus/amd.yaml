# From the manual of ROCm/device-metrics-exporter. Its names have no prefix unless one is set, usually amd_.
kind: gpu
title: AMD device-metrics-exporter
outer_prefixes: [amd_]
port: 5000
switch: list the field under GPUConfig.Fields in its config.json
labels: {gpu: gpu_id, Hostname: hostname, modelName: card_model, UUID: serial_number}

sources:
  gpu_utilisation: [{metric: gpu_gfx_activity, scale: 0.01, valid: [0, 100]}]
  gpu_memory_used: [{metric: gpu_used_vram, scale: 1048576}]
  gpu_memory_free: [{metric: gpu_free_vram, scale: 1048576}]
  # The MI300 has the first, and the MI200 and Radeon the second.
  gpu_power: [{metric: gpu_package_power}, {metric: gpu_average_package_power}]
  # The MI300 has only the hot spot's, which reads higher.
  gpu_temperature: [{metric: gpu_edge_temperature, valid: [1, 200]}, {metric: gpu_junction_temperature, valid: [1, 200]}]
  gpu_clock:
    - {metric: gpu_clock, matchers: {clock_type: system|GPU_CLOCK_TYPE_SYSTEM}, repeats: [clock_index], scale: 1000000}
  gpu_uncorrectable_errors: [{metric: gpu_ecc_uncorrect_total, needs: a GPU with ECC}]

lacks:
  gpu_power_throttled: &residency AMD counts throttling in samples, not in seconds
  gpu_thermal_throttled: *residency
  gpu_xid_errors: &xids XIDs are NVIDIA's
  gpu_last_xid: *xids
  gpu_remap_failure: row remapping is NVIDIA's
