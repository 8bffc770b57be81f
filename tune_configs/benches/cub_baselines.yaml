# The values of MAML and ProtoNet under CUB's preset cpu, chosen on its validation classes.
# First: sdkt data prepare cub --set boxes=true
methods:
  - {method: maml, inner_lr: 0.1, episodes: 200, label: maml at 0.1}
  - {method: maml, inner_lr: 0.3, episodes: 200, label: maml at 0.3}
  - {method: maml, inner_lr: 1.0, episodes: 200, label: maml at 1}
  - {method: protonet, train_ways: 12, train_shots: 3, label: protonet on 12 ways}
  - {method: protonet, train_ways: 20, train_shots: 2, label: protonet on 20 ways}
train: {dataset: cub, boxes: true}
split: val
seeds: 1
protocols:
  - {ways: 5, shots: 1, queries: 15}
  - {ways: 5, shots: 5, queries: 15}
config:
  preset: cpu
