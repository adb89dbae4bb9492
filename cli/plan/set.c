/* `fx plan set`. */
#include "cli/plan/editing.h"
#include "cli/session/command.h"
#include "plans/edit/edit.h"

typedef struct {
    fx_draft_file draft;
    fx_report before, after;
} setting;

/* A finding that only moved, or whose line numbers did, is not new. */
static bool is_new(const setting *s, const fx_finding *finding)
{
    for (size_t i = 0; i < s->before.count; i++) {
        const fx_finding *old = &s->before.findings[i];
        if (old->rule == finding->rule && old->severity == finding->severity &&
            (old->rule == FX_RULE_DUPLICATE_KEY || fx_streq(old->message, finding->message)))
            return false;
    }
    return true;
}

static fx_status refuse_new_errors(const setting *s, fx_error *err)
{
    for (const fx_finding *f = s->after.findings; f < s->after.findings + s->after.count; f++)
        if (f->severity == FX_ERROR && is_new(s, f))
            return fx_fail_with_hint(err, FX_ERR_DATA,
                                     f->help[0] ? f->help : "choose another value", "%s [%s]",
                                     f->message, fx_rules[f->rule].name);
    return FX_OK;
}

static fx_status set(cli_session *session, setting *s, fx_error *err)
{
    const char *key = session->args.operands.items[0], *value = session->args.operands.items[1];
    fx_release release;
    FX_TRY(cli_open_draft(session, &s->draft, &release, err));
    s->before.release = s->after.release = release;
    s->after.ignored[FX_RULE_STALE_DATABASE] = true; /* The commit sees to that. */
    fx_status st = fx_draft_set(&s->draft, key, value, release, err);
    if (st == FX_OK)
        st = fx_validate_source(&s->before, s->draft.before, err);
    if (st == FX_OK)
        st = fx_validate_source(&s->after, s->draft.source, err);
    if (st == FX_OK)
        st = refuse_new_errors(s, err);
    FX_TRY(fx_wrap(err, st, "cannot set '%s' in '%s'", key, s->draft.before->path));
    FX_TRY(cli_commit_draft(session, &s->draft, release, err));

    for (const fx_finding *f = s->after.findings; f < s->after.findings + s->after.count; f++)
        if (f->severity == FX_WARNING && is_new(s, f))
            cli_log(CLI_WARNING, "%s%s%s [%s]", f->message, f->help[0] ? "; " : "", f->help,
                    fx_rules[f->rule].name);
    if (!cli_is_quiet())
        printf(fx_draft_changed(&s->draft) ? "Set %s in %s\n" : "%s has that value already in %s\n",
               cli_safe(key), cli_safe(s->draft.source->path));
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    setting s = {0};
    fx_status st = set(session, &s, err);
    fx_report_release(&s.before);
    fx_report_release(&s.after);
    fx_draft_release(&s.draft);
    return st;
}

const cli_command cmd_plan_set = {
    .group = "plan",
    .verb = "set",
    .usage = "KEY VALUE [-p PLAN] [--openfl VERSION]",
    .summary = "change one value, and keep the rest of the file",
    .description =
        "KEY is names and list positions joined by dots, and VALUE is YAML. A value that "
        "would be an error is refused.",
    .examples = "fx plan set aggregator.settings.rounds_to_train 50\n"
                "fx plan set tasks.train.kwargs.metrics '[loss, dice]'\n",
    .options = (const cli_option *const[]){&opt_plan, &opt_openfl, NULL},
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
