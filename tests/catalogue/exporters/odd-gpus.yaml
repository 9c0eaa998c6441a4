kind: gpu
labels: {gpu: card, Hostname: node, UUID: "GPU-{serial}"}
sources:
  gpu_power: [{metric: card_milliwatts, scale: 0.001}, {metric: card_watts, valid: [0, 5000]}]
  gpu_temperature: [{metric: card_celsius, matchers: {sensor: edge}}]
