# fx's two classes send differences both ways, and pass all of it through the pipeline.
# They go together.
collaborator:
  defaults: plan/defaults/collaborator.yaml
  template: fx_pipelines.openfl.Collaborator

aggregator:
  defaults: plan/defaults/aggregator.yaml
  template: fx_pipelines.openfl.Aggregator
