# The paper's Table 1. First: sdkt data prepare omniglot
methods:
  - {method: sparse-dkt-adapted, max_vectors: 6, label: sparse-dkt-adapted}
  - feature-transfer
  - maml
  - dkt
  - metaoptnet
  - {method: sparse-dkt, preset: paper, lr: 1e-3, label: sparse-dkt (paper)}
  - sparse-dkt
  - sparse-dkt-shared
  - protonet
  - r2d2
  - meta-baseline
reference: sparse-dkt
train: omniglot
protocols:
  - ways: 5
    shots: 15
    published:  # The paper's, with standard deviations over three seeds and vectors a head.
      feature-transfer: {accuracy: 99.36, deviation: 0.08}
      maml: {accuracy: 95.80, deviation: 0.312}
      dkt: {accuracy: 99.52, deviation: 0.211, vectors: 75}
      metaoptnet: {accuracy: 99.46, deviation: 0.141, vectors: 13}
      sparse-dkt: {accuracy: 99.33, deviation: 0.1, vectors: 6}
config:
  tune: true
  # Each step size is the best of omniglot_step_sizes. Where none is given, that is the default.
  metaoptnet.lr: 1e-3
  sparse-dkt-shared.lr: 1e-2
  sparse-dkt-adapted.lr: 1e-2  # It trains as sparse-dkt-shared does.
  meta-baseline.lr: 3e-2
