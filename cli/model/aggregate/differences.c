/* Holds the sites' differences to the base, and decides whether the result is one too. */
#include "cli/model/aggregate/differences.h"

#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/output/companion.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"

/* That the history stores a round as a difference says nothing of where it was trained from. */
static bool is_upload(const cli_session *session, const fx_model *site)
{
    return fx_is_difference(site) && !cli_is_in_history(session, site);
}

static fx_status check_base(const cli_session *session, const fx_model *upload, fx_error *err)
{
    bool fits = session->bases.count == 0;
    for (size_t i = 0; !fits && i < session->bases.count; i++)
        FX_TRY(fx_is_base_of(upload, session->bases.offers[i].model, &fits, &session->ctx, err));
    if (fits)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_BASE,
        "if it is left over from a round that is done, wait for the site's next file",
        "wrong base: '%s' is a difference from %s, and --base is another model", upload->path,
        fx_base_label(upload).text);
}

fx_status cli_admit_upload(cli_session *session, fx_model *view, fx_error *err)
{
    const fx_model *site = fx_view_base(view);
    if (!is_upload(session, site))
        return FX_OK;
    if (fx_packing_of(site)->base.has_round)
        view->round = fx_packing_of(site)->base.round;
    return check_base(session, site, err);
}

fx_status cli_choose_difference(const cli_session *session, const fx_round_request *request,
                                cli_output *output, fx_error *err)
{
    bool has_residual = cli_has(&session->args, &opt_residual);
    if (!has_residual && !(output->from_spec && fx_pipeline_is_lossy(&output->asked)))
        return FX_OK;
    if (output->format != &fx_format_pbuf)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "end the name in .pbuf",
                                 "--residual is for a proto, and '%s' is %s", output->path,
                                 output->format->name);
    FX_TRY(cli_check_residual(&session->args, output, err));
    if (request->base) {
        output->base = fx_view_base(request->base);
        return cli_spare_bases(session, output->path, err);
    }
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             FX_HINT("give --base, such as @last, and the output is the difference "
                                     "from it; to shrink a finished model, use '%s model pack'",
                                     fx_program()),
                             "'%s' would be a whole lossy model, which buries the round's update",
                             output->path);
}
