/* `fx plan diff`. */
#include "cli/plan/comparison.h"
#include "cli/session/command.h"
#include "plans/hash.h"

static const cli_option opt_to = {"to", 0, "VERSION", "merge the second plan for this release",
                                  .choices = CLI_RELEASES};

static fx_status diff(cli_session *session, fx_plan *other, fx_error *err)
{
    fx_plan *plan = &session->plan;
    cli_list plans = session->args.operands;
    const char *first = plans.count ? plans.items[0] : NULL;
    size_t differences;
    FX_TRY(cli_release(session, &opt_to, &other->release, err));
    if (plans.count < 2 && !other->release)
        return fx_fail(err, FX_ERR_USAGE, "name two plans, or give --to to compare two releases");
    if (!first)
        FX_TRY(cli_plan_path(session, &first, err));
    FX_TRY(cli_merge_plan_defaults(session, first, plan, err));
    other->release = other->release ? other->release : plan->release;
    FX_TRY(cli_merge_plan_defaults(session, plans.count == 2 ? plans.items[1] : first, other, err));
    FX_TRY(cli_compare_plans(plan, other, NULL, &differences, err));

    fx_label hash, other_hash;
    if (!differences && fx_plan_hash(plan, &hash, err) == FX_OK &&
        fx_plan_hash(other, &other_hash, err) == FX_OK && !fx_streq(hash.text, other_hash.text)) {
        puts("The values are the same, but the plans use anchors differently, and so their hashes "
             "differ.");
        differences++;
    }
    if (!differences && !cli_is_quiet())
        puts("The merged plans are the same.");
    return differences ? cli_already_reported(err, FX_ERR_DATA) : FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_plan other = {0};
    fx_status st = diff(session, &other, err);
    fx_plan_release(&other);
    return st;
}

const cli_command cmd_plan_diff = {
    .group = "plan",
    .verb = "diff",
    .usage = "[A] [B] [--openfl VERSION] [--to VERSION]",
    .summary = "compare two plans, key by key",
    .description = "Merges both plans with the same release's defaults, and prints each value that "
                   "differs: '-' for A and '+' for B. Exits with 1 if any does. With --to, B is "
                   "merged for that release, and may be left out.",
    .examples = "fx plan diff . /mnt/site-b/workspace\nfx plan diff --openfl 1.6 --to 1.7\n",
    .options = (const cli_option *const[]){&opt_openfl, &opt_to, NULL},
    .max_operands = 2,
    .run = run,
};
