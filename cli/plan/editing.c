/* Opens a plan to edit, shows the edit, and commits it. */
#include "cli/plan/editing.h"

#include "cli/resume/resume.h"
#include "plans/edit/edit.h"
#include "plans/hash.h"

fx_status cli_open_draft(cli_session *session, fx_draft_file *draft, fx_release *release,
                         fx_error *err)
{
    const char *path;
    FX_TRY(cli_plan_path(session, &path, err));
    FX_TRY(fx_draft_open(draft, path, err));
    return cli_choose_release(session, draft->source, release, err);
}

static bool has_secret(const fx_report *report, size_t line)
{
    for (size_t i = 0; i < report->count; i++)
        if (report->findings[i].at.line == line && !report->findings[i].line.data)
            return true;
    return false;
}

static void print_line(FILE *to, char sign, const char *line, bool hidden)
{
    fx_line text = {""};
    fx_line_add(&text, "", "%.*s", (int)strcspn(line, "\n"), line);
    hidden |= strstr(text.text, FX_SECRET_PREFIX) != NULL;
    cli_styled(to, sign == '-' ? CLI_RED : CLI_GREEN, "%c%s\n", sign,
               hidden ? "(a line with a secret)" : cli_safe(text.text));
}

/* The only fix that adds a line. */
static bool is_exact_init(const char *line)
{
    return fx_starts_with(line + strspn(line, " "), FX_EXACT_INIT ": true\n");
}

void cli_print_changed_lines(FILE *to, const fx_draft_file *draft, const fx_report *report)
{
    const char *old = draft->before->text, *new = draft->source->text;
    const char *path = cli_safe(draft->source->path);
    fprintf(to, "--- %s\n+++ %s\n", path, path);
    for (size_t line = 1, added = 0; *old && *new; line++) {
        size_t old_size = strcspn(old, "\n"), new_size = strcspn(new, "\n");
        if (is_exact_init(new) && !is_exact_init(old)) {
            cli_styled(to, CLI_CYAN, "@@ -%zu,0 +%zu @@\n", line - ++added, line);
            print_line(to, '+', new, false);
            new += new_size + (new[new_size] == '\n');
            continue;
        }
        if (old_size != new_size || memcmp(old, new, old_size) != 0) {
            cli_styled(to, CLI_CYAN, "@@ -%zu +%zu @@\n", line - added, line);
            print_line(to, '-', old, has_secret(report, line));
            print_line(to, '+', new, has_secret(report, line));
        }
        old += old_size + (old[old_size] == '\n');
        new += new_size + (new[new_size] == '\n');
    }
}

/* Empty for a plan that has none. */
static fx_label hash_of(const fx_source *source, fx_release release)
{
    fx_label hash;
    return fx_plan_sure_hash(source, release, &hash, &(fx_error){0}) == FX_OK ? hash
                                                                              : (fx_label){""};
}

/* A command may edit the plans of several workspaces, so each gets a session of its own. */
static fx_status carry_run_over(const cli_session *session, const fx_draft_file *draft,
                                fx_release before, fx_release after, const char *hash,
                                fx_error *err)
{
    cli_session own = {.argv = session->argv, .args = session->args, .plan.release = before};
    fx_plan edited = {.release = after};
    fx_status st = fx_plan_parse(&own.plan, draft->before, err);
    bool could_run = st != FX_ERR_DATA;
    if (st == FX_OK)
        st = fx_plan_parse(&edited, draft->source, err);
    if (st == FX_OK)
        st = cli_session_start(&own, err);
    if (st == FX_OK)
        st = cli_carry_run_over(&own, &edited, hash, err);
    fx_plan_release(&edited);
    cli_session_release(&own);
    return could_run ? fx_wrap(err, st, "cannot edit '%s' and keep its run", draft->before->path)
                     : FX_OK;
}

fx_status cli_prepare_commit(const cli_session *session, const fx_draft_file *draft,
                             fx_release before, fx_release after, fx_error *err)
{
    if (fx_draft_changed(draft))
        FX_TRY(fx_draft_check_file(draft, err));
    fx_label old = hash_of(draft->before, before), new = hash_of(draft->source, after);
    if (fx_streq(old.text, new.text))
        return FX_OK;
    FX_TRY(carry_run_over(session, draft, before, after, new.text, err));
    cli_log(CLI_INFO, "the plan's hash has changed; every site needs the new '%s'",
            draft->source->path);
    return FX_OK;
}

fx_status cli_commit_draft(const cli_session *session, const fx_draft_file *draft,
                           fx_release release, fx_error *err)
{
    FX_TRY(cli_prepare_commit(session, draft, release, release, err));
    return fx_draft_changed(draft) ? fx_draft_commit(draft, err) : FX_OK;
}

static fx_status fix(const cli_session *session, fx_draft_file *draft, fx_report *report,
                     const char *path, fx_error *err)
{
    size_t fixed;
    fx_status st = fx_draft_open(draft, path, err);
    if (st != FX_OK)
        return st == FX_ERR_DATA ? FX_OK : st;
    FX_TRY(fx_draft_fix(draft, report, &fixed, err));
    if (!fixed)
        return FX_OK;
    FX_TRY(fx_validate_source(report, draft->source, err));
    FX_TRY(cli_commit_draft(session, draft, report->release, err));
    if (!cli_is_quiet()) /* Standard output may be for a program to read. */
        cli_print_changed_lines(stderr, draft, report);
    cli_log(CLI_INFO, "fixed %zu finding%s in '%s'", fixed, fx_plural(fixed), draft->path);
    return FX_OK;
}

fx_status cli_fix_plan(const cli_session *session, const char *path, const fx_report *blank,
                       fx_error *err)
{
    fx_draft_file draft = {0};
    fx_report report = *blank;
    fx_status st = fix(session, &draft, &report, path, err);
    fx_report_release(&report);
    fx_draft_release(&draft);
    return st;
}
