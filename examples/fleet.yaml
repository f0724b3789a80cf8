# A small mixed fleet. docs/fleet-files.md describes the format.
#
#   partita demo --fleet examples/fleet.yaml
#   partita replay examples/trace.csv --fleet examples/fleet.yaml

# Attributes that several models or devices share.
attribute_groups:
  driver: {driver: 550.54.15, cuda: 12.4}
  socket-0: {numa: 0}
  socket-1: {numa: 1}

models:
  # A built-in model, with this site's driver and without the profile that it never hands out.
  - name: site-a100
    extends: nvidia-a100-40gb
    attribute_groups: driver
    profiles:
      1g.5gb+me: null

  # vGPU types have no positions, only a number. Each is its own layout, so they exclude each other.
  - name: desktop-gpu
    kind: gpu
    attribute_groups: driver
    profiles:
      vgpu-12g: {layout: 12g, max: 2, for: vm, attributes: {memory: 12Gi}}
      vgpu-6g: {extends: vgpu-12g, layout: 6g, max: 4, attributes: {memory: 6Gi}}

  # Eight small regions, or four large ones, or the whole chip.
  - name: eight-slot-fpga
    kind: fpga
    slots: 8
    profiles:
      whole: {layout: whole, max: 1}
      small: {layout: eight, starts: 0-7, region: small}
      large: {layout: four, size: 2, starts: 0-6/2, region: large} # starts 0, 2, 4 and 6

  # One clock that three machines can share.
  - name: time-card
    kind: clock
    attributes: {protocols: [ptp, ntp]}
    profiles:
      clock-vf: {max: 3}

bitstreams:
  - {name: security, region: large, functions: {crypto: 2, compress: 1}}
  - {name: video, region: small, functions: {transcode: 1}}

nodes:
  - name: mig-{n}
    count: 8
    devices:
      - {model: site-a100, count: 4, attribute_groups: socket-0}
      - {model: site-a100, count: 4, attribute_groups: socket-1}

  - name: desktops
    devices:
      - {model: desktop-gpu, count: 2}
      - {model: time-card}

  - name: edge
    devices:
      - model: eight-slot-fpga
        loaded: [{profile: large, start: 0, bitstream: security}]
      # Never reprogrammed: only its transcode unit can be claimed.
      - model: eight-slot-fpga
        programming: fixed
        loaded: [{profile: small, start: 0, bitstream: video}]
