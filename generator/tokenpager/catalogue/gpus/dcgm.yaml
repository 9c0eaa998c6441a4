kind: gpu
title: NVIDIA DCGM exporter
prefix: DCGM_
port: 9400
switch: list the field in the counters file given with -f
# `Hostname` up to dcgm-exporter 4.8.2.
labels: {Hostname: hostname}

launch:
  gpu_image: nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless
  # One for each signal. The exporter does not start if its counters file names a field that it does not know.
  counters:
    - DCGM_FI_DEV_GPU_UTIL
    - DCGM_FI_DEV_FB_USED
    - DCGM_FI_DEV_FB_FREE
    - DCGM_FI_DEV_POWER_USAGE
    - DCGM_FI_DEV_GPU_TEMP
    - DCGM_FI_DEV_SM_CLOCK
    - DCGM_FI_DEV_POWER_VIOLATION
    - DCGM_FI_DEV_THERMAL_VIOLATION
    - DCGM_EXP_XID_ERRORS_COUNT
    - DCGM_FI_DEV_XID_ERRORS
    - DCGM_FI_DEV_ECC_DBE_VOL_TOTAL
    - DCGM_FI_DEV_ROW_REMAP_FAILURE

# 4.9.0 renames its default fields and gives them base units. An old name in a counters file keeps its old unit.
# DCGM reports "not available" as a value near 2^31, 2^47 or 2^63, hence `valid`.
sources:
  gpu_utilisation:
    - {metric: DCGM_FI_DEV_GPU_UTIL, scale: 0.01, valid: [0, 100]}
    - {metric: DCGM_FI_DEV_GPU_UTIL_RATIO, valid: [0, 1]}
  gpu_memory_used:
    - {metric: DCGM_FI_DEV_FB_USED, scale: 1048576, valid: [0, 100000000]}
    - {metric: DCGM_FI_DEV_FB_USED_BYTES, valid: [0, 10000000000000]}
  gpu_memory_free:
    - {metric: DCGM_FI_DEV_FB_FREE, scale: 1048576, valid: [0, 100000000]}
    - {metric: DCGM_FI_DEV_FB_FREE_BYTES, valid: [0, 10000000000000]}
  gpu_power:
    - {metric: DCGM_FI_DEV_POWER_USAGE, valid: [0, 100000]}
    - {metric: DCGM_FI_DEV_BOARD_POWER_WATTS, valid: [0, 100000]}
  gpu_temperature:
    - {metric: DCGM_FI_DEV_GPU_TEMP, valid: [0, 200]}
    - {metric: DCGM_FI_DEV_GPU_TEMP_CELSIUS, valid: [0, 200]}
  gpu_clock:
    - {metric: DCGM_FI_DEV_SM_CLOCK, scale: 1000000, valid: [0, 100000]}
    - {metric: DCGM_FI_DEV_SM_CLOCK_HERTZ, valid: [0, 100000000000]}
  # The older fields are in nanoseconds, by the exporter's own counters file.
  gpu_power_throttled:
    - {metric: DCGM_FI_DEV_POWER_VIOLATION, scale: 0.000000001, valid: [0, 9000000000000000000], needs: our counters file}
    - {metric: DCGM_FI_DEV_GPU_POWER_THROTTLE_SECONDS_TOTAL, valid: [0, 2000000000], needs: a counters file with it}
  gpu_thermal_throttled:
    - {metric: DCGM_FI_DEV_THERMAL_VIOLATION, scale: 0.000000001, valid: [0, 9000000000000000000], needs: our counters file}
    - {metric: DCGM_FI_DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL, valid: [0, 2000000000], needs: a counters file with it}
  # Errors in the last five minutes, by `xid`, so not a counter. With none, it is one 0 without that label (4.8.2).
  gpu_xid_errors: [{metric: DCGM_EXP_XID_ERRORS_COUNT, needs: our counters file}]
  gpu_last_xid: [{metric: DCGM_FI_DEV_XID_ERRORS, valid: [0, 10000]}, {metric: DCGM_FI_DEV_XID_ERROR, valid: [0, 10000]}]
  gpu_uncorrectable_errors: [{metric: DCGM_FI_DEV_ECC_DBE_VOL_TOTAL, valid: [0, 2000000000], needs: our counters file}]
  gpu_remap_failure:
    - {metric: DCGM_FI_DEV_ROW_REMAP_FAILURE, valid: [0, 1]}
    - {metric: DCGM_FI_DEV_ROW_REMAP_FAILED, valid: [0, 1]}
