# The values of three baselines under the presets for photographs, chosen on validation classes.
# First: sdkt data prepare miniimagenet
methods:
  - {method: protonet, logit_scale: 4, lr: 2e-4}
  - {method: protonet, logit_scale: 16, lr: 2e-4}
  - {method: protonet, logit_scale: 64, lr: 2e-4}
  - {method: protonet, logit_scale: 16, lr: 1e-3}
  - {method: protonet, train_ways: 20, train_shots: 1, train_queries: 4, label: protonet on one shot}
  - {method: protonet, strategy: simpleshot}  # No candidate: it shows what the head costs.
  - {method: r2d2, lr: 2e-4}
  - {method: r2d2, lr: 1e-3}
  - {method: meta-baseline, logit_scale: 10, lr: 2e-4}
  - {method: meta-baseline, logit_scale: 30, lr: 2e-4}
  - {method: meta-baseline, logit_scale: 100, lr: 2e-4}
  - {method: meta-baseline, logit_scale: 30, lr: 1e-3}
train: miniimagenet
split: val
seeds: 1
protocols:
  - {ways: 5, shots: 1, queries: 15}
  - {ways: 5, shots: 5, queries: 15}
  - {ways: 5, shots: 20, queries: 15}
  - {ways: 5, shots: 50, queries: 15}
config:
  preset: cpu
  episodes: 600
