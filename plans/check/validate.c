/* Runs the rules: first to see which release fits, then in full. */
#include <limits.h>

#include "core/base/path.h"
#include "plans/check/check.h"

/* In order: later groups use what earlier ones found. */
static const struct {
    void (*run)(fx_check *c);
    bool tells_release;
} groups[] = {
    {fx_check_form_and_values, false}, {fx_check_sections, true},   {fx_check_roster, false},
    {fx_check_assigner, true},         {fx_check_tasks, true},      {fx_check_python, false},
    {fx_check_pipeline, true},         {fx_check_subclasses, true}, {fx_check_federation, true},
    {fx_check_state, false},
};

typedef enum {
    FOR_THE_REPORT,
    FOR_ERRORS, /* Only the groups that tell the release. */
    FOR_NAMES   /* Those, with the workspace's defaults files, which show what release made it. */
} purpose;

static fx_plan_mode mode_of(const fx_plan *plan)
{
    if (fx_plan_is_workflow(plan))
        return FX_MODE_WORKFLOW;
    if (fx_node_get(plan->root, "api_layer"))
        return FX_MODE_INTERACTIVE;
    return fx_node_get(plan->root, "connector") ? FX_MODE_CONNECTOR : FX_MODE_TASK_RUNNER;
}

static fx_status run_rules(fx_check *c, const fx_source *source, purpose why, fx_error *err)
{
    fx_plan plan = {.release = c->release, .shipped_defaults_first = why != FOR_NAMES};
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

typedef struct {
    size_t errors;
    unsigned misfit;
} release_fit;

static fx_status measure_fit(const fx_source *source, fx_release release, release_fit *fit,
                             fx_error *err)
{
    fx_report discarded = {0};
    fx_check errors = {.report = &discarded, .release = release}, names = errors;
    fx_status st = run_rules(&errors, source, FOR_ERRORS, err);
    fit->errors = fx_report_count(&discarded, FX_ERROR);
    discarded.count = 0; /* Their marks point into a plan that is gone. */
    if (st == FX_OK)
        st = run_rules(&names, source, FOR_NAMES, err);
    fit->misfit = names.misfit;
    fx_report_release(&discarded);
    return st;
}

/* A release that runs the plan beats any that does not, whatever the names suggest. */
static bool fits_better(release_fit a, release_fit b)
{
    if (!a.errors != !b.errors)
        return !a.errors;
    return a.misfit != b.misfit ? a.misfit < b.misfit : a.errors < b.errors;
}

fx_status fx_infer_release(const fx_source *source, fx_release *release, fx_error *err)
{
    release_fit best = {SIZE_MAX, UINT_MAX}, fit;
    *release = FX_LATEST_RELEASE;
    for (int each = FX_LATEST_RELEASE; each >= FX_OLDEST_RELEASE && (best.errors || best.misfit);
         each--) {
        fx_status st = measure_fit(source, (fx_release)each, &fit, err);
        if (st != FX_OK)
            return st == FX_ERR_NOMEM ? st : FX_OK;
        if (fits_better(fit, best)) {
            best = fit;
            *release = (fx_release)each;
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
    fx_status st = run_rules(&c, source, FOR_THE_REPORT, err);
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
