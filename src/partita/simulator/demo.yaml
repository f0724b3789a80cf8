# The fleet that `partita demo` runs without --fleet.
models:
  - name: vgpu-card
    kind: gpu
    attributes: {vendor: example}
    profiles:
      vgpu-24q: {layout: 24q, max: 2, for: vm, attributes: {memory: 24Gi}}
      vgpu-12q: {layout: 12q, max: 4, for: vm, attributes: {memory: 12Gi}}
  - name: eight-region-fpga
    kind: fpga
    attributes: {vendor: example}
    slots: 8
    profiles:
      chip: {layout: chip, max: 1}
      small: {layout: eight, size: 1, starts: 0-7, region: small}
      large: {layout: four, size: 2, starts: 0-6/2, region: large}
  - name: time-card
    kind: clock
    attributes: {vendor: example, protocols: [ptp, ntp], resolution_ns: 8}
    profiles:
      clock-vf: {max: 4}

bitstreams:
  - {name: security, region: large, functions: {crypto: 2, compress: 1}}
  - {name: video, region: small, functions: {transcode: 1}}
  - {name: radio, region: small, functions: {fec: 1}}

nodes:
  - name: ai-0
    devices:
      - {model: nvidia-a100-40gb, count: 2, attributes: {numa: 0}}
      - {model: nvidia-a100-40gb, attributes: {numa: 1}}
      - {model: nvidia-h100-80gb, attributes: {numa: 1}}
  - name: edge-0
    devices:
      - {model: eight-region-fpga}
      - model: eight-region-fpga
        loaded: [{profile: small, start: 0, bitstream: radio}, {profile: small, start: 5, bitstream: video}]
      - {model: time-card, attributes: {role: master}}
  - name: vdi-0
    devices:
      - {model: vgpu-card, count: 2}
