# 'fx plan validate' checks this file, and 'fx plan print' shows it with OpenFL's defaults filled in.

aggregator:
  defaults: plan/defaults/aggregator.yaml
  template: openfl.component.Aggregator
  settings:
    rounds_to_train: 10
    init_state_path: save/init.pbuf
    best_state_path: save/best.pbuf
    last_state_path: save/last.pbuf

# These defaults turn delta updates on, under the name that your release of OpenFL has for them.
collaborator:
  defaults: plan/defaults/collaborator.yaml
  template: openfl.component.Collaborator

