/* Rules for settings that are each valid, and together stop or weaken a running federation. */
#include <math.h>

#include "plans/check/check.h"

#define POLICY "straggler_handling_policy"

static void check_tls(fx_check *c)
{
    static const struct {
        const char *key;
        bool is_old, unsafe_value;
        const char *effect;
    } switches[] = {
        {"tls", true, false, "TLS is turned off, so models travel in the clear"},
        {"use_tls", false, false, "TLS is turned off, so models travel in the clear"},
        {"disable_client_auth", true, true,
         "TLS client authentication is turned off, so anyone can pose as a site"},
        {"require_client_auth", false, false,
         "TLS client authentication is turned off, so anyone can pose as a site"},
    };
    bool old_names = c->release <= FX_1_6 || c->mode == FX_MODE_WORKFLOW;
    for (size_t i = 0; i < FX_COUNT(switches); i++) {
        const fx_node *value = fx_plan_setting(c->plan, "network", switches[i].key);
        if (switches[i].is_old == old_names && value && value->kind <= FX_NODE_INT &&
            (value->number != 0) == switches[i].unsafe_value)
            fx_add_finding(c, FX_WARNING, FX_RULE_TLS_OFF, value->at,
                           fx_check_text(c, "set '%s: %s' outside local tests", switches[i].key,
                                         switches[i].unsafe_value ? "false" : "true"),
                           "%s", switches[i].effect);
    }
}

/* A site counts its rounds from the newest tensor that it has, and a runner files the tensors that
 * it holds out under the next round. Before 1.9, PyTorch's runner always holds one out. */
static bool site_may_hold_out(const fx_check *c)
{
    const fx_node *treatment = fx_check_setting(c, "collaborator", "opt_treatment");
    return c->release <= FX_1_8 || (treatment && fx_streq(treatment->text, "CONTINUE_GLOBAL")) ||
           fx_check_setting(c, "task_runner", "tensor_dict_split_fn_kwargs");
}

static void check_stored_rounds(fx_check *c)
{
    static const char help[] = "set the aggregator's db_store_rounds to 2 or more";
    const fx_node *setting = fx_check_setting(c, "aggregator", "db_store_rounds"),
                  *deltas = fx_check_site_deltas(c);
    double stored = fx_check_number(c, "aggregator", "db_store_rounds", 1);
    double site_stored = fx_check_number(c, "collaborator", "db_store_rounds", 1);
    if (fx_check_number(c, "aggregator", "rounds_to_train", 2) < 2 || fx_check_is_evaluation(c) ||
        !fx_check_class_of(c, "aggregator") || (setting && !fx_node_is_number(setting)))
        return;
    bool drops_previous = deltas && stored == 1 && site_stored != 0;
    if (setting && stored == 0)
        fx_add_finding(
            c, FX_ERROR, FX_RULE_STORED_ROUNDS, setting->at, help,
            "with db_store_rounds 0 the aggregator drops each new model, and the sites retry "
            "for ever");
    else if (drops_previous && (site_stored != 1 || !site_may_hold_out(c)))
        fx_add_finding(
            c, FX_ERROR, FX_RULE_STORED_ROUNDS, (setting ? setting : deltas)->at, help,
            "delta updates need the previous model, which db_store_rounds 1 drops: the sites "
            "retry for ever in round 1");
    else if (drops_previous)
        fx_add_finding(c, FX_WARNING, FX_RULE_STORED_ROUNDS, (setting ? setting : deltas)->at, help,
                       "unless the runner holds a tensor out, delta updates need the previous "
                       "model, which db_store_rounds 1 drops");
}

/* The node that shows the plan to be for XGBoost, or NULL. */
static const fx_node *sign_of_xgboost(const fx_check *c)
{
    const fx_node *tasks = fx_node_get(c->plan->root, "tasks");
    if (fx_check_class_is(c, "task_runner", "XGBoostTaskRunner"))
        return fx_plan_template(c->plan, "task_runner");
    for (size_t i = 0; tasks && i < tasks->count; i++) {
        const fx_node *template =
            fx_node_find(tasks->entries[i].value, FX_AGGREGATION_ROLE ".template");
        if (template && fx_ends_with(template->text, ".FedBaggingXGBoost"))
            return template;
    }
    return NULL;
}

static void check_xgboost(fx_check *c)
{
    const fx_node *sign = sign_of_xgboost(c),
                  *deltas = fx_check_setting(c, "aggregator", "use_delta_updates");
    const fx_node *site_deltas = fx_check_site_deltas(c);
    if (!sign)
        return;
    if (!deltas || deltas->number != 0)
        fx_add_finding(
            c, FX_ERROR, FX_RULE_XGBOOST, (deltas ? deltas : sign)->at,
            "set the aggregator's use_delta_updates to false",
            "XGBoost's model changes shape, so the aggregator's delta updates fail at the end "
            "of round 0");
    if (site_deltas)
        fx_add_finding(
            c, FX_WARNING, FX_RULE_XGBOOST, site_deltas->at, "turn them off",
            "XGBoost's model changes shape, so the collaborator cannot use delta updates");
    if (fx_pipeline_is_lossy(&c->pipeline.pipeline))
        fx_add_finding(
            c, FX_ERROR, FX_RULE_XGBOOST, fx_plan_template(c->plan, FX_PIPELINE_SECTION)->at,
            "use a lossless pipeline", "XGBoost's model is text, which a lossy pipeline destroys");
}

static void check_secure_aggregation(fx_check *c)
{
    if (c->release < FX_1_8 || fx_check_number(c, "aggregator", "secure_aggregation", 0) == 0)
        return;
    fx_add_finding(c, FX_ERROR, FX_RULE_SECURE_AGGREGATION,
                   fx_check_setting(c, "aggregator", "secure_aggregation")->at,
                   "remove it; see fx-security(7)",
                   "OpenFL's secure aggregation adds one constant to all values, which hides "
                   "nothing, and it ruins the average of sites of unequal size");
    const fx_node *policy = fx_plan_template(c->plan, POLICY);
    if (policy && !fx_check_class_is(c, POLICY, "WaitForAllPolicy"))
        fx_add_finding(
            c, FX_ERROR, FX_RULE_STRAGGLERS, policy->at,
            "remove secure_aggregation, or use WaitForAllPolicy",
            "secure_aggregation needs every collaborator, so OpenFL refuses this straggler policy");
}

/* 1.8 passes the connector to an aggregator that has no such argument. */
static void check_connector(fx_check *c)
{
    const fx_entry *section = fx_node_entry(c->plan->root, "connector");
    if (section && c->release == FX_1_8 && fx_check_class_of(c, "aggregator"))
        fx_add_finding(
            c, FX_ERROR, FX_RULE_WRONG_RELEASE, section->key->at,
            "run OpenFL 1.9, or use the aggregator of the template flower-app-pytorch",
            "the aggregator of OpenFL 1.8 takes no connector, and crashes with a TypeError");
}

static void check_minimum(fx_check *c, fx_severity severity, const char *effect)
{
    const fx_node *minimum = fx_check_setting(c, POLICY, "minimum_reporting");
    if (fx_node_is_number(minimum) && c->roster && minimum->number > (double)c->roster->count)
        fx_add_finding(c, severity, FX_RULE_STRAGGLERS, minimum->at,
                       "lower it, or add sites to cols.yaml",
                       "minimum_reporting is %s and cols.yaml lists %zu, so %s", minimum->text,
                       c->roster->count, effect);
}

static void check_percentage_policy(fx_check *c)
{
    if (!fx_check_class_is(c, POLICY, "PercentagePolicy PercentageBasedStragglerHandling"))
        return;
    /* 1.5 also ends a round when all have reported, whatever the policy says. */
    fx_severity severity = c->release == FX_1_5 ? FX_WARNING : FX_ERROR;
    const char *effect = c->release == FX_1_5 ? "the policy never applies" : "no round ever ends";
    const fx_node *share = fx_check_setting(c, POLICY, "percent_collaborators_needed");
    if (fx_node_is_number(share) && share->number > 1)
        fx_add_finding(c, severity, FX_RULE_STRAGGLERS, share->at, "it is a fraction, such as 0.8",
                       "percent_collaborators_needed is %s, so %s", share->text, effect);
    check_minimum(c, severity, effect);
}

/* Until the cutoff, a round ends when all have reported. After it, only the minimum counts. */
static void check_cutoff_policy(fx_check *c)
{
    if (fx_check_class_is(c, POLICY, "CutoffTimePolicy CutoffTimeBasedStragglerHandling") &&
        isfinite(fx_check_number(c, POLICY, "straggler_cutoff_time", INFINITY)))
        check_minimum(c, FX_WARNING,
                      c->release == FX_1_5 ? "the cutoff never applies"
                                           : "a round that outlasts the cutoff never ends");
}

/* The loaders of OpenFL's templates give a site every collaborator_count-th sample. */
static void check_site_count(fx_check *c)
{
    const fx_node *count = fx_check_setting(c, "data_loader", "collaborator_count");
    if (!c->roster || !fx_node_is(count, FX_NODE_INT) || count->number == (double)c->roster->count)
        return;
    bool too_few = count->number < (double)c->roster->count;
    fx_add_finding(c, too_few ? FX_WARNING : FX_NOTE, FX_RULE_SITE_COUNT, count->at,
                   fx_check_text(c, "set it to %zu", c->roster->count),
                   "collaborator_count is %s and cols.yaml lists %zu, so a loader that splits the "
                   "data by it %s",
                   count->text, c->roster->count,
                   too_few ? "has too few parts for the sites" : "leaves some unused");
}

static void check_rounds(fx_check *c)
{
    const fx_node *rounds = fx_check_setting(c, "aggregator", "rounds_to_train");
    if (fx_node_is(rounds, FX_NODE_INT) && rounds->number == 0)
        fx_add_finding(c, FX_WARNING, FX_RULE_BAD_VALUE, rounds->at,
                       "raise it, unless you only want to test the connections",
                       "with rounds_to_train 0 the sites connect, and nothing is trained");
}

void fx_check_federation(fx_check *c)
{
    check_rounds(c);
    check_tls(c);
    check_stored_rounds(c);
    check_xgboost(c);
    check_secure_aggregation(c);
    check_connector(c);
    check_percentage_policy(c);
    check_cutoff_policy(c);
    check_site_count(c);
}
