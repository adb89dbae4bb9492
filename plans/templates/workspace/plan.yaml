# Your own two classes, in src/.
task_runner:
  template: src.taskrunner.TaskRunner

data_loader:
  template: src.dataloader.DataLoader
  settings:
    batch_size: 32

assigner:
  defaults: plan/defaults/assigner.yaml

tasks:
  defaults: plan/defaults/tasks_torch.yaml

network:
  defaults: plan/defaults/network.yaml

