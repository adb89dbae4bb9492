# These defaults turn delta updates on, under the name that your release of OpenFL has for them.
collaborator:
  defaults: plan/defaults/collaborator.yaml
  template: openfl.component.Collaborator

aggregator:
  defaults: plan/defaults/aggregator.yaml
  template: openfl.component.Aggregator
