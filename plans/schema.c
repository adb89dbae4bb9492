/* The tables, as the wheels of 1.5.1, 1.6, 1.7.1, 1.8 and 1.9 have them. */
#include "plans/schema.h"

#include <math.h>

#define SINCE(release) .releases = {FX_##release, 0}
#define UNTIL(release) .releases = {0, FX_##release}
#define AT_LEAST(least) .min = (least), .max = INFINITY
#define OVERWRITTEN(name)                \
    {                                    \
        name, .type = FX_KEY_OVERWRITTEN \
    }

const fx_section fx_sections[] = {
    {"aggregator", .has_template = true},
    {"collaborator", .has_template = true},
    {"assigner", .has_template = true},
    {"data_loader", .has_template = true},
    {"task_runner", .has_template = true},
    {"straggler_handling_policy", .has_template = true},
    {"connector", SINCE(1_8), .has_template = true},
    {.name = "compression_pipeline"},
    {.name = "network"},
    {.name = "tasks"},
    {"api_layer", UNTIL(1_7)},
    {"federated_flow", SINCE(1_6)},
    {0},
};

static const fx_schema_key aggregator_keys[] = {
    {"init_state_path", FX_KEY_TEXT, .required = true},
    {"best_state_path", FX_KEY_TEXT, .required = true},
    {"last_state_path", FX_KEY_TEXT, .required = true},
    {"rounds_to_train", FX_KEY_INT, AT_LEAST(0)},
    {"db_store_rounds", .type = FX_KEY_INT},
    {"write_logs", .type = FX_KEY_BOOL},
    {"single_col_cert_common_name", FX_KEY_TEXT, .nullable = true},
    {"log_metric_callback", FX_KEY_ANY, UNTIL(1_6)},
    {"use_delta_updates", FX_KEY_BOOL, SINCE(1_7)},
    {"log_memory_usage", FX_KEY_BOOL, SINCE(1_7)},
    {"callbacks", FX_KEY_OBJECTS, {FX_1_7, FX_1_8}, .nullable = true},
    {"callbacks", FX_KEY_OBJECTS, SINCE(1_9)},
    {"task_group",
     FX_KEY_TEXT,
     {FX_1_7, FX_1_7},
     .other_name = "assigner.settings.selected_task_group"},
    {"persist_checkpoint", FX_KEY_BOOL, SINCE(1_8)},
    {"persistent_db_path", FX_KEY_TEXT, SINCE(1_8), .nullable = true},
    {"secure_aggregation", FX_KEY_BOOL, SINCE(1_8)},
    {"save_native_model", FX_KEY_BOOL, SINCE(1_9)},
    {"best_metric", FX_KEY_TEXT, .nullable = true, .only_fx = true},
    {"lower_is_better", FX_KEY_BOOL, .nullable = true, .only_fx = true},
    {"history", FX_KEY_BOOL, .only_fx = true},
    {"resume", FX_KEY_BOOL, .only_fx = true},
    {"bad_sites", FX_KEY_TEXT, .only_fx = true},
    {"own", FX_KEY_TEXT, .nullable = true, .only_fx = true},
    {"patience", FX_KEY_NUMBER, AT_LEAST(1), .only_fx = true},
    OVERWRITTEN("aggregator_uuid"),
    OVERWRITTEN("federation_uuid"),
    OVERWRITTEN("authorized_cols"),
    OVERWRITTEN("assigner"),
    OVERWRITTEN("compression_pipeline"),
    OVERWRITTEN("straggler_handling_policy"),
    OVERWRITTEN("initial_tensor_dict"),
    {"connector", FX_KEY_OVERWRITTEN, SINCE(1_9)},
    {0},
};

static const fx_schema_key collaborator_keys[] = {
    {"opt_treatment", FX_KEY_TEXT, .choices = "RESET CONTINUE_LOCAL CONTINUE_GLOBAL"},
    {"device_assignment_policy", FX_KEY_TEXT, UNTIL(1_7), .choices = "CPU_ONLY CUDA_PREFERRED"},
    {"device_assignment_policy", FX_KEY_ANY, SINCE(1_8)},
    {"delta_updates", FX_KEY_BOOL, UNTIL(1_7), .other_name = "use_delta_updates"},
    {"use_delta_updates", FX_KEY_BOOL, SINCE(1_8), .other_name = "delta_updates"},
    {"db_store_rounds", .type = FX_KEY_INT},
    {"log_memory_usage", FX_KEY_BOOL, SINCE(1_7)},
    {"write_logs", FX_KEY_BOOL, SINCE(1_7)},
    {"callbacks", FX_KEY_OBJECTS, SINCE(1_7), .nullable = true},
    {"interop_mode", FX_KEY_BOOL, SINCE(1_9)},
    {"start", FX_KEY_TEXT, .only_fx = true},
    {"own", FX_KEY_TEXT, .nullable = true, .only_fx = true},
    {"patience", FX_KEY_NUMBER, AT_LEAST(1), .only_fx = true},
    {"secure_aggregation", FX_KEY_OVERWRITTEN, SINCE(1_8)},
    OVERWRITTEN("collaborator_name"),
    OVERWRITTEN("aggregator_uuid"),
    OVERWRITTEN("federation_uuid"),
    OVERWRITTEN("client"),
    OVERWRITTEN("task_runner"),
    OVERWRITTEN("task_config"),
    OVERWRITTEN("compression_pipeline"),
    {0},
};

const fx_schema_key fx_network_keys[] = {
    {"agg_addr", FX_KEY_TEXT, .required = true},
    {"agg_port", FX_KEY_PORT, .required = true, .min = 1, .max = 65535},
    {"tls", FX_KEY_BOOL, UNTIL(1_6), "use_tls", .required = true, .required_in = {0, FX_1_5}},
    {"disable_client_auth", FX_KEY_BOOL, UNTIL(1_6), "require_client_auth", .required = true},
    {"use_tls", FX_KEY_BOOL, SINCE(1_7), .other_name = "tls"},
    {"require_client_auth", FX_KEY_BOOL, SINCE(1_7), .other_name = "disable_client_auth"},
    {"client_reconnect_interval", FX_KEY_NUMBER, AT_LEAST(0)},
    {"single_col_cert_common_name", FX_KEY_TEXT, .nullable = true},
    {.name = "hash_salt"},
    {.name = "cert_folder"},
    {"enable_atomic_connections", FX_KEY_BOOL, SINCE(1_8)},
    {"resend_data_on_reconnection", FX_KEY_BOOL, SINCE(1_8)},
    {"transport_protocol", FX_KEY_TEXT, SINCE(1_9), .choices = "grpc rest", .any_case = true},
    {0},
};

static const fx_schema_key assigner_keys[] = {
    {"task_groups", FX_KEY_LIST, .required = true},
    {"selected_task_group", FX_KEY_TEXT, SINCE(1_8), .nullable = true},
    OVERWRITTEN("authorized_cols"),
    OVERWRITTEN("rounds_to_train"),
    OVERWRITTEN("tasks"),
    {0},
};

#define MINIMUM_REPORTING                                        \
    {"minimum_reporting", FX_KEY_INT, UNTIL(1_5)},               \
    {                                                            \
        "minimum_reporting", FX_KEY_INT, SINCE(1_6), AT_LEAST(1) \
    }

static const fx_schema_key cutoff_keys[] = {
    {"straggler_cutoff_time", FX_KEY_NUMBER, AT_LEAST(0)},
    MINIMUM_REPORTING,
    {.name = "round_start_time"},
    {0},
};

static const fx_schema_key percentage_keys[] = {
    {"percent_collaborators_needed", FX_KEY_NUMBER, AT_LEAST(0)},
    MINIMUM_REPORTING,
    {0},
};

static const fx_schema_key flower_keys[] = {
    {"superlink_host", FX_KEY_TEXT, .required = true},
    {"fleet_api_port", FX_KEY_PORT, .required = true},
    {"exec_api_port", FX_KEY_PORT, .required = true},
    {"serverappio_api_port", FX_KEY_PORT, .required = true},
    {"flwr_dir", FX_KEY_TEXT, .required = true},
    {"insecure", .type = FX_KEY_BOOL},
    {"automatic_shutdown", .type = FX_KEY_BOOL},
    {"flwr_app_name", FX_KEY_TEXT, .nullable = true},
    {"federation_name", FX_KEY_TEXT, .nullable = true},
    {0},
};

static const fx_schema_key adaptive_keys[] = {
    {"learning_rate", FX_KEY_NUMBER, AT_LEAST(0)},
    {"initial_accumulator_value", FX_KEY_NUMBER, AT_LEAST(0)},
    {"epsilon", FX_KEY_NUMBER, AT_LEAST(0)},
    {"betas", .type = FX_KEY_LIST},
    {.name = "agg_func"},
    {.name = "params"},
    {.name = "model_interface"},
    {0},
};

static const fx_schema_key no_keys[] = {{0}};

static const fx_schema_key batched_loader_keys[] = {
    {"batch_size", FX_KEY_INT, .required = true, AT_LEAST(1)}, {0}};

#define COMPONENT(role, name, submodules) role, name, "openfl.component", submodules
#define SUBCLASS(role, name, table) \
    role, name, FX_CLASSES_MODULE, "", {FX_1_6, FX_1_9}, table, FX_1_7, .is_fx = true
#define OLD_POLICY(name, module)       \
    "straggler_handling_policy", name, \
        "openfl.component openfl.component.straggler_handling_functions", module, UNTIL(1_7)
#define POLICY(name) \
    COMPONENT("straggler_handling_policy", name, "aggregator aggregator.straggler_handling")
#define RUNNER(name, module) "task_runner", name, "openfl.federated openfl.federated.task", module
#define LOADER(name, module) "data_loader", name, "openfl.federated openfl.federated.data", module
#define AGGREGATION(name, module, table)                                         \
    FX_AGGREGATION_ROLE, name, "openfl.interface.aggregation_functions", module, \
        .keys = (table), .strict_from = FX_1_5

const fx_class fx_classes[] = {
    {COMPONENT("aggregator", "Aggregator", "aggregator aggregator.aggregator"),
     .keys = aggregator_keys, .strict_from = FX_1_7},
    {COMPONENT("collaborator", "Collaborator", "collaborator collaborator.collaborator"),
     .keys = collaborator_keys, .strict_from = FX_1_7},
    {SUBCLASS("aggregator", "Aggregator", aggregator_keys)},
    {SUBCLASS("collaborator", "Collaborator", collaborator_keys)},
    {COMPONENT("assigner", "RandomGroupedAssigner", "assigner assigner.random_grouped_assigner"),
     .keys = assigner_keys},
    {COMPONENT("assigner", "StaticGroupedAssigner", "assigner assigner.static_grouped_assigner"),
     .keys = assigner_keys},
    {COMPONENT("assigner", "Assigner", "assigner assigner.assigner"), .abstract = true},
    {COMPONENT("connector", "ConnectorFlower", "connector connector.connector_flower"), SINCE(1_9),
     .keys = flower_keys},

    {OLD_POLICY("CutoffTimeBasedStragglerHandling", "cutoff_time_based_straggler_handling"),
     cutoff_keys, .other_name = "openfl.component.CutoffTimePolicy"},
    {OLD_POLICY("PercentageBasedStragglerHandling", "percentage_based_straggler_handling"),
     percentage_keys, .other_name = "openfl.component.PercentagePolicy"},
    {POLICY("CutoffTimePolicy"), SINCE(1_8), cutoff_keys,
     .other_name = "openfl.component.CutoffTimeBasedStragglerHandling"},
    {POLICY("PercentagePolicy"), SINCE(1_8), percentage_keys,
     .other_name = "openfl.component.PercentageBasedStragglerHandling"},
    {POLICY("WaitForAllPolicy"), SINCE(1_8), no_keys, .strict_from = FX_1_8},

    {RUNNER("TaskRunner", "runner"), SINCE(1_5)},
    {RUNNER("PyTorchTaskRunner", "runner_pt"), SINCE(1_5)},
    {RUNNER("KerasTaskRunner", "runner_keras"), SINCE(1_5)},
    {RUNNER("XGBoostTaskRunner", "runner_xgb"), SINCE(1_7)},
    {RUNNER("FlowerTaskRunner", "runner_flower"), SINCE(1_9)},
    {RUNNER("TensorFlowTaskRunner", "runner_tf"), UNTIL(1_6)},
    {RUNNER("FederatedModel", "fl_model"), UNTIL(1_7)},
    {RUNNER("GaNDLFTaskRunner", "runner_gandlf"), SINCE(1_5), .submodules_only = true},
    {RUNNER("FeTSChallengeTaskRunner", "runner_fets_challenge"), UNTIL(1_5),
     .submodules_only = true},
    {RUNNER("CoreTaskRunner", "task_runner"), UNTIL(1_7), .submodules_only = true},

    {LOADER("DataLoader", "loader"), SINCE(1_5)},
    {LOADER("PyTorchDataLoader", "loader_pt"), .keys = batched_loader_keys},
    {LOADER("KerasDataLoader", "loader_keras"), .keys = batched_loader_keys},
    {LOADER("XGBoostDataLoader", "loader_xgb"), SINCE(1_7)},
    {LOADER("FlowerDataLoader", "loader_flower"), SINCE(1_9)},
    {LOADER("TensorFlowDataLoader", "loader_tf"), UNTIL(1_6)},
    {LOADER("FederatedDataSet", "federated_data"), UNTIL(1_7)},
    {LOADER("GaNDLFDataLoaderWrapper", "loader_gandlf"), SINCE(1_5), .submodules_only = true},
    {LOADER("FeTSChallengeDataLoaderWrapper", "loader_fets_challenge"), UNTIL(1_5),
     .submodules_only = true},

    {AGGREGATION("WeightedAverage", "weighted_average", no_keys)},
    {AGGREGATION("Median", "median", no_keys)},
    {AGGREGATION("GeometricMedian", "geometric_median", no_keys)},
    {AGGREGATION("FedCurvWeightedAverage", "fedcurv_weighted_average", no_keys)},
    {AGGREGATION("FedBaggingXGBoost", "fed_bagging", no_keys), SINCE(1_7)},
    {AGGREGATION("SecureWeightedAverage", "secure_weighted_average", no_keys), SINCE(1_8)},
    {AGGREGATION("AdagradAdaptiveAggregation", "adagrad_adaptive_aggregation", adaptive_keys)},
    {AGGREGATION("AdamAdaptiveAggregation", "adam_adaptive_aggregation", adaptive_keys)},
    {AGGREGATION("YogiAdaptiveAggregation", "yogi_adaptive_aggregation", adaptive_keys)},
    {0},
};

static const char *last_package(const fx_class *class)
{
    const char *space = strrchr(class->packages, ' ');
    return space ? space + 1 : class->packages;
}

const fx_class *fx_class_find(const char *role, const char *template)
{
    const char *dot = strrchr(template, '.');
    for (const fx_class *class = fx_classes; dot && class->role; class ++) {
        if (!fx_streq(class->role, role) || !fx_streq(class->name, dot + 1))
            continue;
        fx_label module = fx_label_printf("%.*s", (int)(dot - template), template);
        fx_label prefix = fx_label_printf("%s.", last_package(class));
        if ((!class->submodules_only && fx_word_in(module.text, class->packages)) ||
            (fx_starts_with(module.text, prefix.text) &&
             fx_word_in(module.text + strlen(prefix.text), class->submodules)))
            return class;
    }
    return NULL;
}

fx_label fx_class_template(const fx_class *class)
{
    if (class->submodules_only)
        return fx_label_printf("%s.%s.%s", last_package(class), class->submodules, class->name);
    return fx_label_printf("%.*s.%s", (int)strcspn(class->packages, " "), class->packages,
                           class->name);
}
