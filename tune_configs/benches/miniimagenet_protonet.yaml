# ProtoNet's values under the preset few-shot, chosen on validation classes.
# First: sdkt data prepare miniimagenet
methods:
  - {method: protonet, logit_scale: 16, train_ways: 12, train_shots: 3, label: 12 ways and scale 16}
  - {method: protonet, logit_scale: 5, train_ways: 12, train_shots: 3, label: 12 ways and scale 5}
  - {method: protonet, logit_scale: 5, train_ways: 20, train_shots: 2, label: 20 ways and scale 5}
train: miniimagenet
split: val
seeds: 1
protocols:
  - {ways: 5, shots: 1, queries: 15}
  - {ways: 5, shots: 5, queries: 15}
config:
  preset: few-shot
  episodes: 2000
