# 'fx plan validate' checks this file, and 'fx plan print' shows it with OpenFL's defaults filled in.

# fx's two classes send differences both ways, and pass all of it through the pipeline.
# They need OpenFL 1.6 or 1.7, and go together.
aggregator:
  defaults: plan/defaults/aggregator.yaml
  template: fx_pipelines.openfl.Aggregator
  settings:
    rounds_to_train: 10
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

collaborator:
  defaults: plan/defaults/collaborator.yaml
  template: fx_pipelines.openfl.Collaborator

