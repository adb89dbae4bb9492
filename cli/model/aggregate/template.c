/* Holds the template of --into against the sites. */
#include "cli/model/aggregate/template.h"

#include "cli/output/destination.h"
#include "core/base/path.h"
#include "core/formats/shards/shards.h"
#include "core/model/metadata.h"
#include "pipelines/rounds/agree/meaning.h"

/* The session opened the template for this output alone, so it is ours to change. */
static fx_status keep_agreed_metadata(const fx_model *template, const fx_round_request *request,
                                      fx_error *err)
{
    const char *name;
    for (size_t i = 0; i < fx_shard_count(template); i++)
        FX_TRY(keep_agreed_metadata(fx_shard_at(template, i, &name), request, err));
    return fx_metadata_merge((fx_model *)template, request->sites, request->count, err);
}

fx_status cli_vet_template(cli_session *session, const fx_model *template,
                           const fx_round_request *request, fx_error *err)
{
    if (!template)
        return FX_OK;
    FX_TRY(cli_check_old_weights(&session->args, template, err));
    const fx_model **all = FX_NEW(&session->arena, const fx_model *, request->count + 1);
    if (!all)
        return fx_out_of_memory(err);
    bool is_site = false;
    for (size_t i = 0; i < request->count; i++) {
        all[i] = request->sites[i];
        is_site |= fx_path_same_file(all[i]->path, template->path);
    }
    all[request->count] = template;
    FX_TRY(fx_meaning_check(all, request->count + 1, err));
    return is_site ? keep_agreed_metadata(template, request, err) : FX_OK;
}
