# The one column of the bench domains that has two ways. There the adapted head's own budget of 25
# is more than five images a class. Run it where the folder cub20 is.
methods:
  - {method: sparse-dkt-adapted, max_vectors: 10, label: sparse-dkt-adapted}
  - dkt
reference: dkt
train: miniimagenet
test: [cub20]
protocols: [{ways: 2, shots: 50, queries: 6}]
config:
  preset: cpu
  episodes: 600
