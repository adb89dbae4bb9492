/* The values in OpenFL's plan/defaults, by release. OpenFL finds them in its installed package, so
 * a workspace seldom has them. */
#include "plans/release.h"

#define PATH(name) "plan/defaults/" name ".yaml"
#define COMPONENT(class, settings) \
    "{template: openfl.component." class ", settings: {" settings "}}"

#define AGGREGATOR(more) COMPONENT("Aggregator", "db_store_rounds: 2" more)
#define STATE_FILES                                                      \
    ", init_state_path: save/init.pbuf, best_state_path: save/best.pbuf" \
    ", last_state_path: save/last.pbuf, persist_checkpoint: true"        \
    ", persistent_db_path: local_state/tensor.db"

#define COLLABORATOR(deltas)                                                                       \
    COMPONENT("Collaborator", "opt_treatment: CONTINUE_LOCAL, " deltas ": true, db_store_rounds: " \
                              "1")

#define BARE_NETWORK(more)                                                            \
    "{template: openfl.federation.Network, settings: {agg_addr: auto, agg_port: auto" \
    ", client_reconnect_interval: 5, " more "}}"
#define NETWORK(more) BARE_NETWORK("hash_salt: auto, cert_folder: cert, " more)
#define OLD_TLS "tls: true, disable_client_auth: false"
#define TLS "use_tls: true, require_client_auth: true"
#define ATOMIC ", enable_atomic_connections: false"

#define ASSIGNER(groups) COMPONENT("RandomGroupedAssigner", "task_groups: [" groups "]")
#define TRAINING(name)                   \
    "{name: " name ", percentage: 1.0, " \
    "tasks: [aggregated_model_validation, train, locally_tuned_model_validation]}"
#define EVALUATION(share) \
    "{name: evaluation, percentage: " share ", tasks: [aggregated_model_validation]}"

#define TASK(name, function, kwargs, more) \
    name ": {function: " function ", kwargs: {" kwargs "}" more "}"
#define GLOBAL_VALIDATION(function, kwargs) \
    TASK("aggregated_model_validation", function, "apply: global, " kwargs, "")
#define TASKS(validate, validate_kwargs, train, train_kwargs, more)                   \
    "{" GLOBAL_VALIDATION(validate, validate_kwargs) ", " TASK(                       \
        "locally_tuned_model_validation", validate, "apply: local, " validate_kwargs, \
        "") ", " TASK("train", train, train_kwargs, more) "}"
#define TORCH_TASKS(validate, train) \
    TASKS(validate, "metrics: [acc]", train, "metrics: [loss], epochs: 1", "")
#define BATCHED_TASKS(validate, metrics, train, losses)              \
    TASKS(validate, "batch_size: 32, metrics: [" metrics "]", train, \
          "batch_size: 32, epochs: 1, metrics: [" losses "]", "")

const fx_defaults_file fx_task_runner_defaults[] = {
    {PATH("aggregator"), {0, FX_1_6}, AGGREGATOR(", write_logs: true")},
    {PATH("aggregator"), {FX_1_7, FX_1_7}, AGGREGATOR("")},
    {PATH("aggregator"), {FX_1_8, 0}, AGGREGATOR(STATE_FILES)},
    {PATH("collaborator"), {0, FX_1_7}, COLLABORATOR("delta_updates")},
    {PATH("collaborator"), {FX_1_8, 0}, COLLABORATOR("use_delta_updates")},
    {PATH("network"), {0, FX_1_6}, NETWORK(OLD_TLS)},
    {PATH("network"), {FX_1_7, FX_1_7}, NETWORK(TLS)},
    {PATH("network"), {FX_1_8, FX_1_8}, NETWORK(TLS ATOMIC)},
    {PATH("network"), {FX_1_9, 0}, NETWORK(TLS ATOMIC ", transport_protocol: grpc")},
    {PATH("assigner"), {0, FX_1_6}, ASSIGNER(TRAINING("train_and_validate"))},
    {PATH("assigner"), {FX_1_7, FX_1_7}, ASSIGNER(TRAINING("learning"))},
    {PATH("assigner"), {FX_1_8, 0}, ASSIGNER(TRAINING("learning") ", " EVALUATION("0"))},
    {PATH("compression_pipeline"), {0}, "template: openfl.pipelines.NoCompressionPipeline"},
    {PATH("data_loader"), {0}, "template: openfl.federated.DataLoader"},
    {PATH("task_runner"), {0}, "template: openfl.federated.task_runner.CoreTaskRunner"},
    {PATH("straggler_handling_policy"), {FX_1_8, 0}, "template: openfl.component.WaitForAllPolicy"},
    {PATH("connector"), {FX_1_8, FX_1_8}, "template: openfl.component.Connector"},
    {PATH("connector_flower"),
     {FX_1_9, 0},
     COMPONENT("ConnectorFlower",
               "automatic_shutdown: true, insecure: true, superlink_host: 127.0.0.1, "
               "serverappio_api_port: auto, fleet_api_port: auto, exec_api_port: auto")},

    {PATH("tasks_torch"), {0, FX_1_5}, TORCH_TASKS("validate", "train_batches")},
    {PATH("tasks_torch"), {FX_1_6, 0}, TORCH_TASKS("validate_task", "train_task")},
    {PATH("tasks_keras"), {0, FX_1_6}, BATCHED_TASKS("validate", "accuracy", "train", "loss")},
    {PATH("tasks_keras"),
     {FX_1_7, 0},
     BATCHED_TASKS("validate_task", "accuracy", "train_task", "loss")},
    {PATH("tasks_tensorflow"),
     {0, FX_1_6},
     BATCHED_TASKS("validate", "acc", "train_batches", "loss")},
    {PATH("tasks_fast_estimator"),
     {0},
     BATCHED_TASKS("validate", "clean_accuracy, adversarial_accuracy", "train", "adv_ce, base_ce")},
    {PATH("tasks_xgb"),
     {FX_1_7, 0},
     TASKS("validate_task", "metrics: [acc]", "train_task", "metrics: [loss]",
           ", aggregation_type: "
           "{template: openfl.interface.aggregation_functions.FedBaggingXGBoost}")},
    {PATH("tasks_connector"),
     {FX_1_8, FX_1_8},
     TASK("start_client_adapter", "start_client_adapter", "local_server_port: 0", "")},
    {PATH("tasks_flower"),
     {FX_1_9, 0},
     "{prepare_for_interop: {function: start_client_adapter, kwargs: {}}, settings: {"
     "interop_server: openfl.transport.grpc.interop.FlowerInteropServer, "
     "interop_server_host: 127.0.0.1, interop_server_port: auto, clientappio_api_port: auto, "
     "local_simulation: true}}"},

    {PATH("federated-evaluation/aggregator"),
     {FX_1_7, FX_1_8},
     AGGREGATOR(", write_logs: true, rounds_to_train: 1")},
    {PATH("federated-evaluation/assigner"), {FX_1_7, FX_1_7}, ASSIGNER(EVALUATION("1.0"))},
    {PATH("federated-evaluation/tasks_torch"),
     {FX_1_7, FX_1_7},
     GLOBAL_VALIDATION("validate_task", "metrics: [acc]")},
    {NULL, {0}, NULL},
};

const fx_defaults_file fx_workflow_defaults[] = {
    {PATH("aggregator"), {0, FX_1_6}, "template: openfl.experimental.component.Aggregator"},
    {PATH("aggregator"),
     {FX_1_7, FX_1_8},
     "template: openfl.experimental.workflow.component.Aggregator"},
    {PATH("collaborator"), {0, FX_1_6}, "template: openfl.experimental.component.Collaborator"},
    {PATH("collaborator"),
     {FX_1_7, FX_1_8},
     "template: openfl.experimental.workflow.component.Collaborator"},
    {PATH("network"), {0, FX_1_6}, NETWORK(OLD_TLS)},
    {PATH("network"), {FX_1_7, FX_1_8}, BARE_NETWORK(OLD_TLS)},
    {NULL, {0}, NULL},
};

const fx_defaults_file *fx_defaults_find(const fx_defaults_file *table, const char *path,
                                         fx_release release)
{
    while (fx_starts_with(path, "./"))
        path += 2;
    for (const fx_defaults_file *file = table; file->path; file++)
        if (fx_streq(path, file->path) && fx_releases_have(file->releases, release))
            return file;
    return NULL;
}
