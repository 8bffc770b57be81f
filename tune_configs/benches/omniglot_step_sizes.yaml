# Each method's step size for the bench omniglot, by short runs on validation classes.
# A method has a fourth value where the best of three lay at an end.
methods:
  - {method: feature-transfer, lr: 1e-3}
  - {method: feature-transfer, lr: 3e-3}
  - {method: feature-transfer, lr: 1e-2}
  - {method: maml, lr: 3e-4}
  - {method: maml, lr: 1e-3}
  - {method: maml, lr: 3e-3}
  - {method: maml, lr: 1e-2}
  - {method: dkt, lr: 1e-3}
  - {method: dkt, lr: 3e-3}
  - {method: dkt, lr: 1e-2}
  - {method: dkt, lr: 3e-2}
  - {method: metaoptnet, lr: 3e-4}
  - {method: metaoptnet, lr: 1e-3}
  - {method: metaoptnet, lr: 3e-3}
  - {method: metaoptnet, lr: 1e-2}
  - {method: sparse-dkt, preset: paper, lr: 3e-4}
  - {method: sparse-dkt, preset: paper, lr: 1e-3}
  - {method: sparse-dkt, preset: paper, lr: 3e-3}
  - {method: sparse-dkt, preset: paper, lr: 1e-2}
  - {method: sparse-dkt, lr: 1e-3}
  - {method: sparse-dkt, lr: 3e-3}
  - {method: sparse-dkt, lr: 1e-2}
  - {method: sparse-dkt-shared, lr: 1e-3}
  - {method: sparse-dkt-shared, lr: 3e-3}
  - {method: sparse-dkt-shared, lr: 1e-2}
  - {method: sparse-dkt-shared, lr: 3e-2}
  - {method: protonet, lr: 1e-3}
  - {method: protonet, lr: 3e-3}
  - {method: protonet, lr: 1e-2}
  - {method: r2d2, lr: 1e-3}
  - {method: r2d2, lr: 3e-3}
  - {method: r2d2, lr: 1e-2}
  - {method: meta-baseline, lr: 1e-3}
  - {method: meta-baseline, lr: 3e-3}
  - {method: meta-baseline, lr: 1e-2}
  - {method: meta-baseline, lr: 3e-2}
train: omniglot
split: val
seeds: 1
config:
  steps: 700
  episodes: 2000
  maml.episodes: 100
