/* Runs the rules: first to see which release fits, then in full. */
#include "core/base/path.h"
#include "plans/check/check.h"

/* In order: later groups use what earlier ones found. */
static const struct {
    void (*run)(fx_check *c);
    bool tells_release;
} groups[] = {
    {fx_check_form_and_values, false}, {fx_check_sections, true},    {fx_check_roster, false},
    {fx_check_assigner, true},         {fx_check_tasks, true},       {fx_check_pipeline, false},
    {fx_check_subclasses, false},      {fx_check_federation, false}, {fx_check_state, false},
};

static fx_plan_mode mode_of(const fx_node *root)
{
    if (fx_node_get(root, "federated_flow"))
        return FX_MODE_WORKFLOW;
    if (fx_node_get(root, "api_layer"))
        return FX_MODE_INTERACTIVE;
    return fx_node_get(root, "connector") ? FX_MODE_CONNECTOR : FX_MODE_TASK_RUNNER;
}

static fx_status run_rules(fx_check *c, const fx_source *source, bool in_full, fx_error *err)
{
    fx_plan plan = {.release = c->release};
    fx_status st = fx_plan_parse(&plan, source, err);
    c->plan = &plan;
    if (st != FX_OK)
        fx_check_failure(c, st, source, plan.failed_at, err);
    else
        c->mode = mode_of(plan.root);
    for (size_t i = 0; st == FX_OK && i < FX_COUNT(groups); i++)
        if (in_full || groups[i].tells_release)
            groups[i].run(c);
    if (in_full)
        fx_finish_findings(c);
    c->plan = NULL;
    fx_plan_release(&plan);
    return c->out_of_memory ? fx_out_of_memory(err) : st;
}

fx_status fx_infer_release(const fx_source *source, fx_release *release, fx_error *err)
{
    unsigned least_misfit = UINT32_MAX;
    *release = FX_LATEST_RELEASE;
    for (int each = FX_LATEST_RELEASE; each >= FX_OLDEST_RELEASE && least_misfit; each--) {
        fx_report discarded = {0};
        fx_check c = {.report = &discarded, .release = (fx_release)each};
        fx_status st = run_rules(&c, source, false, err);
        fx_report_release(&discarded);
        if (st != FX_OK)
            return st == FX_ERR_NOMEM ? st : FX_OK;
        if (c.misfit < least_misfit) {
            least_misfit = c.misfit;
            *release = c.release;
        }
    }
    return FX_OK;
}

fx_status fx_validate_source(fx_report *report, const fx_source *source, fx_error *err)
{
    report->inferred = !report->release;
    if (report->inferred)
        FX_TRY(fx_infer_release(source, &report->release, err));
    fx_check c = {.report = report, .release = report->release};
    fx_status st = run_rules(&c, source, true, err);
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
