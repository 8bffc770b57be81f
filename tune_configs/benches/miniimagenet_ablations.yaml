# What the mirror image and the meta-training add to the miniImageNet column of the paper's Table 2.
# First: sdkt data prepare miniimagenet
methods:
  - &ours {method: sparse-dkt-adapted, max_vectors: 10, label: sparse-dkt-adapted}
  # The first stage's weights: these 60 episodes only give the batch norms their statistics.
  - {<<: *ours, steps: 60, lr: 1e-12, kernel_lr: 0, label: pre-trained}
  - {<<: *ours, mirror: false, label: no mirror}
  - {method: dkt, mirror: false}
  - {method: feature-transfer, mirror: false}
reference: sparse-dkt-adapted
train: miniimagenet
protocols: [{ways: 2, shots: 125}]
config:
  preset: cpu
  tune: true
  episode_seed: null  # Each seed has episodes of its own.
