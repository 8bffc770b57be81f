# miniImageNet at one and five shots, after the long meta-training of the preset few-shot.
# First: sdkt data prepare miniimagenet
methods: [sparse-dkt-adapted, dkt, protonet, meta-baseline]
reference: sparse-dkt-adapted
train: miniimagenet
protocols:  # The bench domains names the sources of the published figures.
  - ways: 5
    shots: 1
    queries: 15
    published:
      dkt: {accuracy: 48.44, deviation: 0.36}
      protonet: {accuracy: 49.42, deviation: 0.78}
      meta-baseline: {accuracy: 51.35, deviation: 0.42}
  - ways: 5
    shots: 5
    queries: 15
    published:
      dkt: {accuracy: 62.88, deviation: 0.46}
      protonet: {accuracy: 68.20, deviation: 0.66}
      meta-baseline: {accuracy: 66.99, deviation: 0.37}
config:
  preset: few-shot
  episodes: 600
