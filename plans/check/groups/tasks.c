/* Rules for each entry of the tasks section. */
#include "pipelines/rounds/history/best.h"
#include "plans/check/check.h"

typedef struct {
    const char *runner, *old_name, *new_name;
    fx_release since;
} renamed_function;

static const renamed_function renamed_functions[] = {
    {"PyTorchTaskRunner", "train_batches", "train_task", FX_1_6},
    {"PyTorchTaskRunner", "validate", "validate_task", FX_1_6},
    {"KerasTaskRunner", "train", "train_task", FX_1_7},
    {"KerasTaskRunner", "validate", "validate_task", FX_1_7},
};

/* True if the source has the plan's runner derive from `base` alone. */
static bool runner_extends(const fx_check *c, const char *source, const char *base)
{
    const char *runner = fx_check_runner(c), *dot = runner ? strrchr(runner, '.') : NULL;
    return dot && strstr(source, fx_label_printf("class %s(%s):", dot + 1, base).text);
}

static void check_function(fx_check *c, const fx_node *function, const char *source)
{
    for (const renamed_function *f = renamed_functions;
         f < renamed_functions + FX_COUNT(renamed_functions); f++) {
        const char *wrong = c->release >= f->since ? f->old_name : f->new_name;
        const char *right = c->release >= f->since ? f->new_name : f->old_name;
        if (!fx_streq(function->text, wrong))
            continue;
        bool built_in = fx_check_class_is(c, "task_runner", f->runner);
        if (built_in || (strstr(source, fx_label_printf("(%s):", f->runner).text) &&
                         !strstr(source, fx_label_printf("def %s(", wrong).text))) {
            bool fails = built_in || runner_extends(c, source, f->runner);
            fx_add_finding(c, fails ? FX_ERROR : FX_WARNING, FX_RULE_RENAMED, function->at,
                           fx_check_text(c, "use '%s'", right),
                           "%s's '%s' is '%s' in OpenFL 1.%d, which fails at the first task",
                           f->runner, wrong, right, c->release);
            fx_offer_new_name(c, function, right);
        }
    }
}

static const fx_node *metric_at(const fx_node *metrics, size_t i)
{
    return metrics->count ? metrics->entries[i].value : metrics;
}

/* Only its name says that a metric is a loss, so this is no error. */
static void check_best_metrics(fx_check *c, const fx_node *metrics)
{
    size_t count = FX_MAX(metrics->count, 1);
    for (size_t i = 0; i < count; i++) {
        const fx_node *metric = metric_at(metrics, i);
        if (fx_guess_direction(metric->text) == FX_LOWER_IS_BETTER)
            fx_add_finding(
                c, FX_WARNING, FX_RULE_BEST_IS_LOSS, metric->at,
                "report only metrics that rise as the model improves, or use the classes "
                "of " FX_CLASSES_MODULE,
                "OpenFL saves the best model when '%s' rises, and lower is better", metric->text);
    }
}

/* Metrics are always averaged, so only a task that trains can spoil the model. */
static fx_severity error_if_trains(const fx_entry *task)
{
    return fx_node_find(task->value, "kwargs.apply") ? FX_WARNING : FX_ERROR;
}

static void check_kwargs(fx_check *c, const fx_entry *kwargs, const char *function)
{
    static const fx_schema_key apply_key = {"apply", FX_KEY_TEXT, .choices = "global local"};
    const fx_node *apply = fx_node_get(kwargs->value, "apply"),
                  *metrics = fx_node_get(kwargs->value, "metrics");
    if (fx_streq(function, "validate_task") ||
        (fx_streq(function, "validate") && c->release <= FX_1_6)) {
        if (apply)
            fx_check_value(c, &apply_key, apply);
        else
            fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, kwargs->key->at,
                           "add 'apply: global' or 'apply: local'",
                           "a validation task needs the kwarg 'apply'");
    }
    if (!metrics && fx_check_class_is(c, "task_runner", "KerasTaskRunner"))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, kwargs->key->at,
                       "list them, as in 'metrics: [accuracy]'",
                       "a Keras task needs the kwarg 'metrics'");

    if (!apply || !fx_streq(apply->text, "global") || fx_check_is_evaluation(c))
        return;
    if (fx_check_class_is_fx(c, "aggregator"))
        return; /* It knows a loss by its name. */
    if (metrics)
        check_best_metrics(c, metrics);
}

static void check_aggregation(fx_check *c, const fx_entry *task, const fx_entry *type)
{
    if (fx_node_is_null(type->value))
        return;
    fx_severity if_called = error_if_trains(task);
    if (type->value->kind != FX_NODE_MAP) {
        fx_add_finding(
            c, if_called, FX_RULE_WRONG_TYPE, type->value->at, "put the class under 'template'",
            "'aggregation_type' must be a mapping, and it is %s", fx_node_kind_name(type->value));
        return;
    }
    fx_check_component(c, FX_AGGREGATION_ROLE, type);
    const fx_node *template = fx_node_get(type->value, "template");
    const fx_class *class =
        fx_node_text(template) ? fx_class_find(FX_AGGREGATION_ROLE, template->text) : NULL;
    if (class && strstr(class->name, "Adaptive") && !fx_node_find(type->value, "settings.params") &&
        !fx_node_find(type->value, "settings.model_interface"))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, template->at,
                       "subclass it in the workspace, and pass the model's parameters there",
                       "%s needs 'params' or 'model_interface', which are Python objects",
                       class->name);
    if (class && fx_streq(class->name, "SecureWeightedAverage") &&
        fx_check_number(c, "aggregator", "secure_aggregation", 0) == 0)
        fx_add_finding(c, if_called, FX_RULE_SECURE_AGGREGATION, template->at,
                       "use WeightedAverage",
                       "SecureWeightedAverage fails without the masks of secure aggregation");
}

static void check_task(fx_check *c, const fx_entry *task, const char *source)
{
    const char *name = task->key->text;
    const fx_entry *function = fx_node_entry(task->value, "function"),
                   *kwargs = fx_node_entry(task->value, "kwargs");
    if (!function || !kwargs)
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_KEY, task->key->at,
                       "a task in the plan replaces the default one whole; it needs 'function' and "
                       "'kwargs', if only 'kwargs: {}'",
                       "the task '%s' has no '%s'", name, function ? "kwargs" : "function");
    if (function && fx_check_kind(c, function->value, FX_NODE_TEXT, "function"))
        check_function(c, function->value, source);
    if (kwargs && fx_check_kind(c, kwargs->value, FX_NODE_MAP, "kwargs") && function)
        check_kwargs(c, kwargs, function->value->text);

    for (size_t i = 0; i < task->value->count; i++) {
        const fx_entry *entry = &task->value->entries[i];
        fx_suggestion nearest = {.word = entry->key->text};
        fx_suggest(&nearest, FX_AGGREGATION_ROLE);
        if (fx_streq(nearest.word, FX_AGGREGATION_ROLE))
            check_aggregation(c, task, entry);
        else if (nearest.best)
            fx_add_finding(c, error_if_trains(task), FX_RULE_UNKNOWN_SETTING, entry->key->at,
                           fx_check_suggest(c, &nearest, ""),
                           "OpenFL silently ignores '%s', and takes the weighted average",
                           nearest.word);
    }
    if (c->mode == FX_MODE_TASK_RUNNER && !strstr(name, "train") && !strstr(name, "valid") &&
        function && !fx_streq(function->value->text, "analytics") &&
        fx_check_class_of(c, "collaborator"))
        fx_add_finding(c, error_if_trains(task), FX_RULE_TASK_WEIGHT, task->key->at,
                       "put 'train' or 'valid' in its name",
                       "for the task '%s' no site reports its data size, so all weigh the same",
                       name);
}

void fx_check_tasks(fx_check *c)
{
    const fx_node *tasks = fx_node_get(c->plan->root, "tasks");
    if (c->mode == FX_MODE_INTERACTIVE || !fx_node_is(tasks, FX_NODE_MAP))
        return; /* The interactive API takes its tasks from Python. */
    const char *source = fx_read_module(c, fx_check_runner(c), &c->plan->arena);
    for (size_t i = 0; i < tasks->count; i++) {
        const fx_entry *task = &tasks->entries[i];
        if (!fx_word_in(task->key->text, "settings defaults") &&
            fx_check_kind(c, task->value, FX_NODE_MAP, task->key->text))
            check_task(c, task, source ? source : "");
    }
}
