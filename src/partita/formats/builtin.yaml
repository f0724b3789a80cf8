# The built-in models. docs/fleet-files.md says where the figures come from and which are inferred.
# A profile's engines are both what it consumes and attributes to select on, hence the anchors.
# Any change here gives a model a new digest.

attribute_groups:
  ampere: {vendor: nvidia, architecture: ampere}
  hopper: {vendor: nvidia, architecture: hopper}
  blackwell: {vendor: nvidia, architecture: blackwell}

models:
  - name: nvidia-a100-40gb
    kind: gpu
    attribute_groups: ampere
    attributes: {product: A100-40GB}
    slots: 8
    counters: &a100 {compute_slices: 7, sm: 98, copy_engines: 7, decoders: 5, jpeg: 1, ofa: 1}
    profiles:
      whole: {layout: whole, max: 1, attributes: {<<: *a100, memory: 39.25Gi}}
      1g.5gb:
        {layout: mig, for: host, size: 1, starts: 0-6,
         consumes: &a100-1g {compute_slices: 1, sm: 14, copy_engines: 1, decoders: 0, jpeg: 0, ofa: 0},
         attributes: {<<: *a100-1g, memory: 4.75Gi}}
      1g.5gb+me: {extends: 1g.5gb, max: 1, consumes: &media {decoders: 1, jpeg: 1, ofa: 1}, attributes: *media}
      1g.10gb:
        {extends: 1g.5gb, size: 2, starts: 0-6/2, consumes: {decoders: 1}, attributes: {decoders: 1, memory: 9.62Gi}}
      2g.10gb:
        {extends: 1g.10gb, starts: 0-4/2,
         consumes: &a100-2g {compute_slices: 2, sm: 28, copy_engines: 2}, attributes: *a100-2g}
      3g.20gb:
        {extends: 1g.5gb, size: 4, starts: [0, 4],
         consumes: &a100-3g {compute_slices: 3, sm: 42, copy_engines: 3, decoders: 2},
         attributes: {<<: *a100-3g, memory: 19.5Gi}}
      4g.20gb:
        {extends: 3g.20gb, starts: 0,
         consumes: &a100-4g {compute_slices: 4, sm: 56, copy_engines: 4}, attributes: *a100-4g}
      7g.40gb: {extends: 4g.20gb, size: 8, consumes: *a100, attributes: {<<: *a100, memory: 39.25Gi}}

  - name: nvidia-a100-80gb
    extends: nvidia-a100-40gb
    attributes: {product: A100-80GB}
    profiles:
      whole: {attributes: {memory: 79Gi}}
      1g.10gb: {extends: 1g.5gb, attributes: {memory: 9.5Gi}}
      1g.10gb+me: {extends: 1g.5gb+me, attributes: {memory: 9.5Gi}}
      1g.20gb:
        {extends: 1g.10gb, size: 2, starts: 0-6/2, consumes: {decoders: 1}, attributes: {decoders: 1, memory: 19.5Gi}}
      2g.20gb: {extends: 2g.10gb, attributes: {memory: 19.5Gi}}
      3g.40gb: {extends: 3g.20gb, attributes: {memory: 39.25Gi}}
      4g.40gb: {extends: 4g.20gb, attributes: {memory: 39.25Gi}}
      7g.80gb: {extends: 7g.40gb, attributes: {memory: 79Gi}}
      <<: {1g.5gb: null, 1g.5gb+me: null, 2g.10gb: null, 3g.20gb: null, 4g.20gb: null, 7g.40gb: null}

  - name: nvidia-a30
    kind: gpu
    attribute_groups: ampere
    attributes: {product: A30}
    slots: 4
    counters: &a30 {compute_slices: 4, sm: 56, copy_engines: 4, decoders: 4, jpeg: 1, ofa: 1}
    profiles:
      whole: {layout: whole, max: 1, attributes: {<<: *a30, memory: 23.44Gi}}
      1g.6gb:
        {layout: mig, for: host, size: 1, starts: 0-3,
         consumes: &a30-1g {compute_slices: 1, sm: 14, copy_engines: 1, decoders: 1, jpeg: 0, ofa: 0},
         attributes: {<<: *a30-1g, memory: 5.81Gi}}
      1g.6gb+me: {extends: 1g.6gb, max: 1, consumes: *media, attributes: *media}
      2g.12gb:
        {extends: 1g.6gb, size: 2, starts: [0, 2],
         consumes: &a30-2g {compute_slices: 2, sm: 28, copy_engines: 2, decoders: 2},
         attributes: {<<: *a30-2g, memory: 11.69Gi}}
      2g.12gb+me: {extends: 2g.12gb, max: 1, consumes: {jpeg: 1, ofa: 1}, attributes: {jpeg: 1, ofa: 1}}
      4g.24gb: {extends: 1g.6gb, size: 4, starts: 0, consumes: *a30, attributes: {<<: *a30, memory: 23.44Gi}}

  - name: nvidia-h100-80gb
    kind: gpu
    attribute_groups: hopper
    attributes: {product: H100-80GB-SXM}
    slots: 8
    counters: &h100 {compute_slices: 7, sm: 132, copy_engines: 8, decoders: 7, jpeg: 7, ofa: 1}
    profiles:
      whole: {layout: whole, max: 1, attributes: {<<: *h100, memory: 79.25Gi}}
      1g.10gb:
        {layout: mig, for: host, size: 1, starts: 0-6,
         consumes: &h100-1g {compute_slices: 1, sm: 16, copy_engines: 1, decoders: 1, jpeg: 1, ofa: 0},
         attributes: {<<: *h100-1g, memory: 9.75Gi}}
      1g.10gb+me: {extends: 1g.10gb, max: 1, consumes: *media, attributes: *media}
      1g.20gb: {extends: 1g.10gb, size: 2, starts: 0-6/2, consumes: {sm: 26}, attributes: {sm: 26, memory: 19.62Gi}}
      2g.20gb:
        {extends: 1g.20gb, starts: 0-4/2,
         consumes: &h100-2g {compute_slices: 2, sm: 32, copy_engines: 2, decoders: 2, jpeg: 2}, attributes: *h100-2g}
      3g.40gb:
        {extends: 1g.10gb, size: 4, starts: [0, 4],
         consumes: &h100-3g {compute_slices: 3, sm: 60, copy_engines: 3, decoders: 3, jpeg: 3},
         attributes: {<<: *h100-3g, memory: 39.5Gi}}
      4g.40gb:
        {extends: 3g.40gb, starts: 0,
         consumes: &h100-4g {compute_slices: 4, sm: 64, copy_engines: 4, decoders: 4, jpeg: 4}, attributes: *h100-4g}
      7g.80gb: {extends: 4g.40gb, size: 8, consumes: *h100, attributes: {<<: *h100, memory: 79.25Gi}}

  - name: nvidia-h200
    extends: nvidia-h100-80gb
    attributes: {product: H200}
    profiles:
      whole: {attributes: {memory: 139.75Gi}}
      1g.18gb: {extends: 1g.10gb, attributes: {memory: 16Gi}}
      1g.18gb+me: {extends: 1g.10gb+me, attributes: {memory: 16Gi}}
      1g.35gb: {extends: 1g.20gb, attributes: {memory: 32.25Gi}}
      2g.35gb: {extends: 2g.20gb, attributes: {memory: 32.25Gi}}
      3g.71gb: {extends: 3g.40gb, attributes: {memory: 69.5Gi}}
      4g.71gb: {extends: 4g.40gb, attributes: {memory: 69.5Gi}}
      7g.141gb: {extends: 7g.80gb, attributes: {memory: 139.75Gi}}
      <<: {1g.10gb: null, 1g.10gb+me: null, 1g.20gb: null, 2g.20gb: null, 3g.40gb: null, 4g.40gb: null, 7g.80gb: null}

  # The JPEG decoders of the three largest profiles are unknown: no counter, and no attribute on those.
  - name: nvidia-b200
    kind: gpu
    attribute_groups: blackwell
    attributes: {product: B200}
    slots: 8
    counters: &b200 {compute_slices: 7, sm: 148, copy_engines: 16, decoders: 7, ofa: 1}
    profiles:
      whole: {layout: whole, max: 1, attributes: {<<: *b200, memory: 178.5Gi}}
      1g.23gb:
        {layout: mig, for: host, size: 1, starts: 0-6,
         consumes: &b200-1g {compute_slices: 1, sm: 18, copy_engines: 2, decoders: 1, ofa: 0},
         attributes: {<<: *b200-1g, jpeg: 1, memory: 20.5Gi}}
      1g.23gb+me: {extends: 1g.23gb, max: 1, consumes: {ofa: 1}, attributes: {ofa: 1}}
      1g.45gb: {extends: 1g.23gb, size: 2, starts: 0-6/2, consumes: {sm: 30}, attributes: {sm: 30, memory: 44.25Gi}}
      2g.45gb:
        {extends: 1g.45gb, starts: 0-4/2,
         consumes: &b200-2g {compute_slices: 2, sm: 36, copy_engines: 4, decoders: 2},
         attributes: {<<: *b200-2g, jpeg: 2}}
      3g.90gb:
        {extends: 1g.23gb, size: 4, starts: [0, 4],
         consumes: &b200-3g {compute_slices: 3, sm: 72, copy_engines: 6, decoders: 3},
         attributes: {<<: *b200-3g, jpeg: null, memory: 89.5Gi}}
      4g.90gb:
        {extends: 3g.90gb, starts: 0,
         consumes: &b200-4g {compute_slices: 4, copy_engines: 8, decoders: 4}, attributes: *b200-4g}
      7g.180gb: {extends: 4g.90gb, size: 8, consumes: *b200, attributes: {<<: *b200, memory: 178.5Gi}}
