# The CUB column of the paper's Table 2, and five ways, on photographs that are cut to the birds'
# boxes. The published figures are of whole photographs, which are harder.
# First: sdkt data prepare cub --set boxes=true
methods:
  - {method: sparse-dkt-adapted, max_vectors: 10, label: sparse-dkt-adapted}
  - feature-transfer
  - {method: maml, episodes: 100, label: maml}  # It fine-tunes the network in every episode.
  - dkt
  - metaoptnet
  - sparse-dkt
  - sparse-dkt-shared
  - protonet
  - r2d2
  - meta-baseline
  # The first stage's weights under three heads. These 60 episodes only give the batch norms their
  # statistics.
  - &pretrained
    {method: dkt, steps: 60, lr: 1e-12, kernel_lr: 0, meta-train.muon_lr: 1e-12, strategy: gp,
     label: pre-trained + gp}
  - {<<: *pretrained, strategy: rvm-shared, max_vectors: 14, label: pre-trained + rvm-shared}
  - {<<: *pretrained, strategy: rvm-adapted, max_vectors: 10, label: pre-trained + rvm-adapted}
reference: sparse-dkt-adapted
train: {dataset: cub, boxes: true}
protocols:
  - ways: 2
    shots: 50
    published:  # The paper's, with standard deviations over three seeds and vectors a head.
      feature-transfer: {accuracy: 95.23, deviation: 0.381, note: &whole whole photographs}
      maml: {accuracy: 92.33, deviation: 1.069, note: *whole}
      dkt: {accuracy: 93.98, deviation: 0.448, vectors: 100, note: *whole}
      metaoptnet: {accuracy: 92.27, deviation: 1.313, vectors: 33, note: *whole}
      sparse-dkt: {accuracy: 93.75, deviation: 0.909, vectors: 21, note: *whole}
  # With Conv4, by Patacchiola et al., 2020: DKT has a linear kernel, and Baseline++ trains as
  # feature-transfer does.
  - ways: 5
    shots: 1
    queries: 15
    published:
      feature-transfer: {accuracy: 61.75, deviation: 0.95, note: *whole}
      maml: {accuracy: 56.11, deviation: 0.69, note: *whole}
      dkt: {accuracy: 60.23, deviation: 0.76, note: *whole}
      protonet: {accuracy: 52.52, deviation: 1.90, note: *whole}
  - ways: 5
    shots: 5
    queries: 15
    published:
      feature-transfer: {accuracy: 78.51, deviation: 0.59, note: *whole}
      maml: {accuracy: 74.84, deviation: 0.62, note: *whole}
      dkt: {accuracy: 74.74, deviation: 0.22, note: *whole}
      protonet: {accuracy: 75.93, deviation: 0.46, note: *whole}
config:
  preset: cpu
