/* The one way past a refusal of a result that is probably wrong. */
#include "cli/session/allow.h"

const cli_option opt_allow = {
    "allow",
    0,
    "RISK",
    "go on after the refusal that names RISK; may be repeated",
    .choices =
        "custom-pipeline cut-short held-out low-rate nan no-config old-round old-weights unordered",
    .repeats = true};

fx_status cli_refuse_unless_allowed(const cli_args *args, const char *risk, fx_error *err)
{
    fx_error refusal = *err;
    *err = (fx_error){0};
    cli_list allowed = cli_values(args, &opt_allow);
    for (size_t i = 0; i < allowed.count; i++)
        if (fx_streq(allowed.items[i], risk))
            return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("give --allow %s to go on, or %s", risk, refusal.hint), "%s",
                             refusal.message);
}
