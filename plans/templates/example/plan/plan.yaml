# Two sites train a small convolutional network for three rounds, with OpenFL's KC pipeline.
# The models in save/ come from such a run on Fashion-MNIST (Zalando Research, MIT licence).

aggregator:
  template: openfl.component.Aggregator
  settings:
    rounds_to_train: 3
    db_store_rounds: 2
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

collaborator:
  template: openfl.component.Collaborator
  settings: {opt_treatment: RESET, delta_updates: true, db_store_rounds: 2}

compression_pipeline:
  template: openfl.pipelines.KCPipeline
  settings: {n_clusters: 6}

task_runner:
  template: src.runner.Runner

data_loader:
  template: src.runner.Loader
  settings: {batch_size: 128}

assigner:
  defaults: plan/defaults/assigner.yaml

tasks:
  defaults: plan/defaults/tasks_torch.yaml

network:
  defaults: plan/defaults/network.yaml
