/* Rules for the task groups of OpenFL's two assigners. */
#include <math.h>

#include "plans/check/check.h"

/* Comparisons of every group, task or site with every other stop here, far beyond any real plan. */
enum { MOST_TO_COMPARE = 2000 };

/* OpenFL's own allowance for the sum of the percentages. */
static const double sum_tolerance = 0.01;

typedef struct {
    fx_check *c;
    const fx_node *groups, *tasks;
    const fx_node *selected; /* The one group that runs, if the plan selects one. */
    bool is_static;
} assigner;

static const fx_node *group_at(const assigner *a, size_t i)
{
    return a->groups->entries[i].value;
}

static const fx_node *needed_key(const assigner *a, const fx_node *group, const char *key)
{
    const fx_node *value = fx_node_get(group, key);
    if (!value)
        fx_add_finding(a->c, FX_ERROR, FX_RULE_MISSING_KEY, group->at, "add it to the group",
                       "the task group has no '%s'", key);
    return value;
}

static bool has_list(const assigner *a, const fx_node *group, const char *key)
{
    const fx_node *list = needed_key(a, group, key);
    return list && fx_check_kind(a->c, list, FX_NODE_LIST, key);
}

static bool has_share(const assigner *a, const fx_node *group)
{
    static const fx_schema_key key = {"percentage", FX_KEY_NUMBER, .min = 0, .max = INFINITY};
    const fx_node *share = needed_key(a, group, key.name);
    if (share)
        fx_check_value(a->c, &key, share);
    return fx_node_is_number(share);
}

/* True if the other rules can rely on the group's keys. */
static bool check_group_shape(const assigner *a, const fx_node *group)
{
    if (!fx_check_kind(a->c, group, FX_NODE_MAP, "a task group"))
        return false;
    bool has_name = needed_key(a, group, "name") != NULL;
    bool has_tasks = has_list(a, group, "tasks");
    bool has_sites = a->is_static ? has_list(a, group, "collaborators") : has_share(a, group);
    return has_name && has_tasks && has_sites;
}

static void find_selected(assigner *a, const fx_node *name)
{
    size_t matches = 0;
    fx_suggestion nearest = {.word = name->text};
    for (size_t i = 0; i < a->groups->count; i++) {
        const char *each = fx_node_get(group_at(a, i), "name")->text;
        fx_suggest(&nearest, each);
        if (fx_streq(each, name->text) && !matches++)
            a->selected = group_at(a, i);
    }
    if (matches != 1)
        fx_add_finding(a->c, FX_ERROR, FX_RULE_SELECTED_GROUP, name->at,
                       matches ? "give each group a name of its own"
                               : fx_check_suggest(a->c, &nearest, "name one of 'task_groups'"),
                       "selected_task_group '%s' matches %zu task groups", name->text, matches);
    else if (a->selected && !fx_node_get(a->selected, "percentage"))
        fx_add_finding(
            a->c, FX_ERROR, FX_RULE_SELECTED_GROUP, name->at, "add 'percentage: 1.0' to the group",
            "the selected group '%s' needs a percentage, under any assigner", name->text);
}

static double share_of(const fx_node *group)
{
    return fx_node_get(group, "percentage")->number;
}

/* In doubles, and truncated, exactly as OpenFL computes it. */
static void check_percentages(const assigner *a)
{
    double sites = a->c->roster ? (double)a->c->roster->count : 0, sum = 0, placed = 0;
    for (size_t i = 0; i < a->groups->count; i++) {
        sum += share_of(group_at(a, i));
        placed += trunc(share_of(group_at(a, i)) * sites);
    }
    fx_mark at = a->groups->count ? fx_node_get(group_at(a, 0), "percentage")->at : a->groups->at;
    if (!(fabs(1 - sum) < sum_tolerance))
        fx_add_finding(a->c, FX_ERROR, FX_RULE_PERCENTAGES, at,
                       "each percentage is a fraction, such as 0.5",
                       "the percentages of the task groups add up to %g, not to 1", sum);
    else if (placed != sites)
        fx_add_finding(a->c, FX_ERROR, FX_RULE_PERCENTAGES, at,
                       "choose shares that give whole numbers, or use StaticGroupedAssigner",
                       "the percentages, rounded down, place %g of the %g collaborators, so the "
                       "aggregator fails to start",
                       placed, sites);
}

static size_t count_in(const fx_node *list, const fx_node *wanted)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count && i < MOST_TO_COMPARE; i++)
        count += fx_streq(list->entries[i].value->text, wanted->text);
    return count;
}

static size_t count_in_groups(const assigner *a, const fx_node *name)
{
    size_t count = 0;
    for (size_t i = 0; i < a->groups->count; i++)
        count += count_in(fx_node_get(group_at(a, i), "collaborators"), name);
    return count;
}

static void check_members(const assigner *a)
{
    static const char help[] = "put each name of cols.yaml in exactly one group";
    const fx_node *roster = a->c->roster;
    for (size_t i = 0; i < a->groups->count; i++) {
        const fx_node *members = fx_node_get(group_at(a, i), "collaborators");
        for (size_t j = 0; j < members->count; j++) {
            const fx_node *name = members->entries[j].value;
            if (count_in_groups(a, name) > 1)
                fx_add_finding(a->c, FX_ERROR, FX_RULE_GROUP_MEMBERS, name->at, help,
                               "'%s' is in the task groups more than once", name->text);
            else if (roster && !count_in(roster, name))
                fx_add_finding(a->c, FX_ERROR, FX_RULE_GROUP_MEMBERS, name->at, help,
                               "'%s' is not in cols.yaml", name->text);
        }
    }
    for (size_t i = 0; roster && i < roster->count; i++)
        if (!count_in_groups(a, roster->entries[i].value))
            fx_add_finding(a->c, FX_ERROR, FX_RULE_GROUP_MEMBERS, a->groups->at, help,
                           "'%s' is in no task group", roster->entries[i].value->text);
}

static bool is_staffed(const assigner *a, const fx_node *group)
{
    if (a->is_static)
        return fx_node_get(group, "collaborators")->count > 0 || !a->c->roster;
    return share_of(group) > 0;
}

static void check_task_name(const assigner *a, const fx_node *name)
{
    fx_suggestion nearest = {.word = name->text};
    for (size_t i = 0;
         fx_node_is(a->tasks, FX_NODE_MAP) && i < a->tasks->count && i < MOST_TO_COMPARE; i++)
        if (!fx_streq(a->tasks->entries[i].key->text, "settings"))
            fx_suggest(&nearest, a->tasks->entries[i].key->text);
    fx_add_finding(a->c, FX_ERROR, FX_RULE_UNDEFINED_TASK, name->at,
                   fx_check_suggest(a->c, &nearest, "define it under 'tasks'"),
                   "the task '%s' is not in 'tasks', so each site fails when it is given it",
                   name->text);
}

static void check_group_tasks(const assigner *a, const fx_node *group)
{
    const fx_node *names = fx_node_get(group, "tasks");
    bool trained = false;
    if (names->count == 0)
        fx_add_finding(a->c, FX_WARNING, FX_RULE_BAD_VALUE, names->at,
                       "list the tasks, or remove the group",
                       "the task group has no tasks, so its collaborators do nothing");
    for (size_t i = 0; i < names->count; i++) {
        const fx_node *name = names->entries[i].value, *task = fx_node_get(a->tasks, name->text);
        const fx_node *apply = fx_node_find(task, "kwargs.apply");
        if (!task || fx_streq(name->text, "settings"))
            check_task_name(a, name);
        if (apply && fx_streq(apply->text, "local") && !trained)
            fx_add_finding(a->c, FX_ERROR, FX_RULE_TASK_ORDER, name->at,
                           "put a training task before it in this group",
                           "'%s' validates the locally trained model before any training",
                           name->text);
        trained |= !apply || strstr(name->text, "train");

        bool staffed = a->selected;
        for (size_t g = 0; g < a->groups->count; g++)
            staffed |= is_staffed(a, group_at(a, g)) &&
                       count_in(fx_node_get(group_at(a, g), "tasks"), name);
        if (!staffed)
            fx_add_finding(a->c, FX_ERROR, FX_RULE_IDLE_TASK, name->at,
                           "add it to a group that has collaborators, or remove it",
                           "no collaborator gets the task '%s', so the first round cannot end",
                           name->text);
    }
}

bool fx_check_is_assigned(const fx_check *c, const fx_node *name)
{
    const fx_node *groups = fx_check_setting(c, "assigner", "task_groups");
    const char *selected = fx_node_text(fx_check_setting(c, "assigner", "selected_task_group"));
    if (!fx_check_class_of(c, "assigner") || !fx_node_is(groups, FX_NODE_LIST) ||
        groups->weight > MOST_TO_COMPARE)
        return false;
    for (size_t i = 0; i < groups->count; i++) {
        const fx_node *title = fx_node_get(groups->entries[i].value, "name"),
                      *names = fx_node_get(groups->entries[i].value, "tasks");
        bool runs = !selected || c->release < FX_1_8 || (title && fx_streq(title->text, selected));
        if (runs && fx_node_is(names, FX_NODE_LIST) && count_in(names, name))
            return true;
    }
    return false;
}

/* Without 'apply', a runner of the workspace's own may still report a global score. */
static bool may_validate_globally(const fx_node *name, const fx_node *task)
{
    const fx_node *apply = fx_node_find(task, "kwargs.apply");
    if (apply)
        return !fx_streq(apply->text, "local");
    return !task || !strstr(name->text, "train") || strstr(name->text, "val");
}

static void check_best_is_chosen(const assigner *a)
{
    const fx_node *training = NULL;
    if (a->c->mode != FX_MODE_TASK_RUNNER || !fx_check_class_of(a->c, "aggregator") ||
        fx_check_setting(a->c, "aggregator", "best_metric"))
        return;
    for (size_t i = 0; i < a->groups->count; i++) {
        if (a->selected && a->selected != group_at(a, i))
            continue;
        const fx_node *names = fx_node_get(group_at(a, i), "tasks");
        for (size_t j = 0; j < names->count; j++) {
            const fx_node *name = names->entries[j].value;
            if (may_validate_globally(name, fx_node_get(a->tasks, name->text)))
                return;
            if (!training && strstr(name->text, "train"))
                training = name;
            if (!training)
                return; /* Local validation comes first, which is reported. */
        }
    }
    const char *source = fx_read_module(a->c, fx_check_runner(a->c), &a->c->plan->arena);
    /* The aggregator goes by this tag, which a runner may put on any metric. */
    if (!training || (source && strstr(source, "validate_agg")))
        return;
    bool stores_score = a->c->release >= FX_1_8 && !fx_check_class_is_fx(a->c, "aggregator") &&
                        fx_check_number(a->c, "aggregator", "persist_checkpoint", 1) != 0;
    fx_add_finding(
        a->c, stores_score ? FX_ERROR : FX_WARNING, FX_RULE_NO_BEST_MODEL, training->at,
        "add a task with 'apply: global' to the group", "no task validates the shared model, so %s",
        stores_score
            ? "the aggregator has no best score to store, and crashes at the end of round 0"
            : "no best model is ever chosen");
}

void fx_check_assigner(fx_check *c)
{
    assigner a = {.c = c,
                  .groups = fx_check_setting(c, "assigner", "task_groups"),
                  .tasks = fx_node_get(c->plan->root, "tasks"),
                  .is_static = fx_check_class_is(c, "assigner", "StaticGroupedAssigner")};
    if (c->mode == FX_MODE_INTERACTIVE || !fx_node_is(a.groups, FX_NODE_LIST) ||
        a.groups->weight > MOST_TO_COMPARE ||
        (c->roster && c->roster->count > MOST_TO_COMPARE && a.is_static) ||
        !(a.is_static || fx_check_class_is(c, "assigner", "RandomGroupedAssigner")))
        return;
    bool sound = true;
    for (size_t i = 0; i < a.groups->count; i++)
        sound &= check_group_shape(&a, group_at(&a, i));
    if (!sound)
        return;

    const fx_node *selection = fx_check_setting(c, "assigner", "selected_task_group");
    if (fx_node_text(selection) && c->release >= FX_1_8)
        find_selected(&a, selection);
    if (a.is_static)
        check_members(&a);
    else if (!a.selected)
        check_percentages(&a);
    if (fx_check_number(c, "aggregator", "rounds_to_train", 1) == 0)
        return; /* No task is ever given out. */
    for (size_t i = 0; i < a.groups->count; i++)
        if (!a.selected || a.selected == group_at(&a, i))
            check_group_tasks(&a, group_at(&a, i));
    check_best_is_chosen(&a);
}
