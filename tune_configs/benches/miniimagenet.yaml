# The miniImageNet column of the paper's Table 2. First: sdkt data prepare miniimagenet
# Without a GPU, add --set preset=cpu.
methods:
  - {method: sparse-dkt-adapted, max_vectors: 10, label: sparse-dkt-adapted}
  - feature-transfer
  - maml
  - dkt
  - metaoptnet
  - {method: sparse-dkt, preset: paper}
  - sparse-dkt
  - sparse-dkt-shared
  - protonet
  - r2d2
  - meta-baseline
reference: sparse-dkt
train: miniimagenet
protocols:
  - ways: 2
    shots: 125
    published:  # The paper's, with standard deviations over three seeds and vectors a head.
      feature-transfer: {accuracy: 93.13, deviation: 0.530}
      maml: {accuracy: 85.63, deviation: 0.176}
      dkt: {accuracy: 92.0, deviation: 0.4, vectors: 250}
      metaoptnet: {accuracy: 89.70, deviation: 0.56, vectors: 76}
      sparse-dkt: {accuracy: 91.08, deviation: 0.913, vectors: 14}
config:
  tune: true
