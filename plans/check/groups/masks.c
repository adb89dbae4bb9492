/* Rules for a plan with the stage `masked`: whatever needs single sites, or leaves one out. */
#include "pipelines/stages/masked.h"
#include "plans/check/check.h"

#include <math.h>

#define POLICY "straggler_handling_policy"

static void refuse(fx_check *c, const fx_node *at, const char *help, const char *cause)
{
    fx_add_finding(c, FX_ERROR, FX_RULE_FX_CLASSES, at->at, help, "%s", cause);
}

static void check_policy(fx_check *c)
{
    const fx_node *policy = fx_plan_template(c->plan, POLICY);
    bool waits =
        fx_check_class_is(c, POLICY, "WaitForAllPolicy") ||
        (fx_check_class_is(c, POLICY, "CutoffTimePolicy CutoffTimeBasedStragglerHandling") &&
         isinf(fx_check_number(c, POLICY, "straggler_cutoff_time", INFINITY)));
    if (policy && !waits)
        refuse(c, policy, "remove " POLICY,
               "masks cancel only with every site, so no straggler can be left behind");
}

static void check_groups(fx_check *c)
{
    const fx_node *groups = fx_check_setting(c, "assigner", "task_groups"), *first = NULL;
    if (!fx_node_is(groups, FX_NODE_LIST) || fx_check_setting(c, "assigner", "selected_task_group"))
        return;
    for (size_t i = 0; i < groups->count; i++) {
        const fx_node *group = groups->entries[i].value, *share = fx_node_get(group, "percentage"),
                      *sites = fx_node_get(group, "collaborators");
        if (!(sites && sites->count) && !(fx_node_is_number(share) && share->number > 0))
            continue;
        if (first)
            refuse(c, sites ? sites : share, "put all sites in one task group",
                   "masks cancel only with every site, so all must have the same tasks");
        first = group;
    }
}

static void check_functions(fx_check *c)
{
    const fx_node *tasks = fx_node_get(c->plan->root, "tasks");
    for (size_t i = 0; fx_node_is(tasks, FX_NODE_MAP) && i < tasks->count; i++) {
        const fx_node *template =
            fx_node_find(tasks->entries[i].value, FX_AGGREGATION_ROLE ".template");
        const fx_class *class =
            fx_node_text(template) ? fx_class_find(FX_AGGREGATION_ROLE, template->text) : NULL;
        if (class && !fx_streq(class->name, "WeightedAverage") && !strstr(class->name, "Adaptive"))
            refuse(c, template, "use WeightedAverage or a server optimizer",
                   fx_check_text(c, "%s needs single sites, and masks hide them", class->name));
    }
}

void fx_check_masks(fx_check *c)
{
    if (!fx_pipeline_masks(&c->pipeline.pipeline))
        return;
    const fx_node *treatment = fx_check_setting(c, "collaborator", "opt_treatment");
    if (fx_node_text(treatment) && fx_streq(treatment->text, "CONTINUE_GLOBAL"))
        refuse(c, treatment, "use RESET or CONTINUE_LOCAL",
               "the optimizer's state would go up unmasked");
    check_policy(c);
    check_groups(c);
    check_functions(c);
}
