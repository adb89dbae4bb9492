/* Runs the rules, for the release that the plan is meant for. */
#include "plans/check/validate.h"

#include "plans/check/check.h"

/* In order: later groups use what earlier ones found. */
static const struct {
    void (*run)(fx_check *c);
    bool tells_release;
} groups[] = {
    {fx_check_form_and_values, false}, {fx_check_sections, true},    {fx_check_roster, false},
    {fx_check_assigner, true},         {fx_check_tasks, true},       {fx_check_python, false},
    {fx_check_pipeline, true},         {fx_check_subclasses, false}, {fx_check_masks, false},
    {fx_check_federation, false},      {fx_check_state, false},      {fx_check_machine, false},
};

typedef enum { FOR_THE_REPORT, FOR_A_GUESS } purpose;

static fx_plan_mode mode_of(const fx_plan *plan)
{
    if (fx_plan_is_workflow(plan))
        return FX_MODE_WORKFLOW;
    if (plan->release <= FX_1_7 && fx_node_get(plan->root, "api_layer"))
        return FX_MODE_INTERACTIVE;
    return fx_node_get(plan->root, "connector") ? FX_MODE_CONNECTOR : FX_MODE_TASK_RUNNER;
}

static fx_status run_rules(fx_check *c, const fx_source *source, purpose why, fx_error *err)
{
    fx_plan plan = {.release = c->release, .shipped_defaults_first = true};
    fx_status st = fx_plan_parse(&plan, source, err);
    c->plan = &plan;
    if (st != FX_OK)
        fx_check_failure(c, st, source, plan.failed_at, err);
    else
        c->mode = mode_of(&plan);
    for (size_t i = 0; st == FX_OK && i < FX_COUNT(groups); i++)
        if (why == FOR_THE_REPORT || groups[i].tells_release)
            groups[i].run(c);
    fx_finish_findings(c);
    c->plan = NULL;
    fx_plan_release(&plan);
    return c->out_of_memory ? fx_out_of_memory(err) : st;
}

static fx_status count_foreign_names(const fx_source *source, fx_release release, size_t *count,
                                     fx_error *err)
{
    fx_report report = {0};
    fx_check c = {.report = &report, .release = release};
    fx_status st = run_rules(&c, source, FOR_A_GUESS, err);
    *count = 0;
    for (size_t i = 0; i < report.count; i++) {
        const fx_finding *f = &report.findings[i];
        *count += f->severity != FX_NOTE &&
                  (f->rule == FX_RULE_RENAMED || f->rule == FX_RULE_WRONG_RELEASE ||
                   f->rule == FX_RULE_DEFAULTS);
    }
    fx_report_release(&report);
    return st;
}

static fx_status guess_release(const fx_source *source, fx_release *release, fx_error *err)
{
    size_t fewest = SIZE_MAX, count;
    for (int each = FX_LATEST_RELEASE; each >= FX_OLDEST_RELEASE && fewest; each--) {
        fx_status st = count_foreign_names(source, (fx_release)each, &count, err);
        if (st != FX_OK)
            return st == FX_ERR_NOMEM ? st : FX_OK;
        if (count < fewest) {
            fewest = count;
            *release = (fx_release)each;
        }
    }
    return FX_OK;
}

fx_status fx_choose_release(const fx_source *source, fx_release *release, fx_release_origin *origin,
                            fx_error *err)
{
    FX_TRY(fx_plan_find_release(source, release, origin, err));
    return *origin == FX_RELEASE_GUESSED ? guess_release(source, release, err) : FX_OK;
}

fx_status fx_validate_source(fx_report *report, const fx_source *source, fx_error *err)
{
    fx_status st = fx_choose_release(source, &report->release, &report->origin, err);
    fx_check c = {.report = report, .release = report->release};
    if (st == FX_ERR_DATA)
        fx_add_finding(&c, FX_ERROR, FX_RULE_WRONG_RELEASE, (fx_mark){.source = source}, err->hint,
                       "%s", err->message);
    else
        FX_TRY(st);
    st = run_rules(&c, source, FOR_THE_REPORT, err);
    return st == FX_ERR_DATA ? FX_OK : st;
}

fx_status fx_validate(fx_report *report, const char *path, fx_error *err)
{
    fx_source *source = FX_NEW(&report->arena, fx_source, 1);
    report->path = fx_plan_file(&report->arena, path);
    if (!source || !report->path)
        return fx_out_of_memory(err);
    fx_mark failed_at = {0};
    fx_status st = fx_source_read(source, report->path, &report->arena, &failed_at, err);
    if (st == FX_OK)
        return fx_validate_source(report, source, err);
    if (st != FX_ERR_DATA)
        return st;

    fx_check c = {.report = report};
    fx_check_failure(&c, st, source, failed_at, err);
    fx_finish_findings(&c);
    return c.out_of_memory ? fx_out_of_memory(err) : FX_OK;
}

size_t fx_report_count(const fx_report *report, fx_severity severity)
{
    size_t count = 0;
    for (size_t i = 0; i < report->count; i++)
        count += report->findings[i].severity == severity;
    return count;
}

void fx_report_release(fx_report *report)
{
    fx_arena_release(&report->arena);
}
