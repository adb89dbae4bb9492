/* A site's masked upload, for callers of the library. A sender keeps the residual. */
#include <stdlib.h>

#include "pipelines/api/draft.h"
#include "pipelines/rounds/masks/site.h"

size_t fx_pipe_roster_size(const fx_pipe *pipe)
{
    return pipe->roster ? pipe->roster->count : 0;
}

fx_status fx_pipe_downloads(const fx_pipe *pipe, fx_pipe **downloads, fx_error *err)
{
    *downloads = pipe->roster ? malloc(sizeof **downloads) : fx_pipe_share(pipe);
    if (!*downloads)
        return fx_out_of_memory(err);
    if (pipe->roster)
        **downloads = (fx_pipe){pipe->caller, fx_masked_downloads(&pipe->pipeline),
                                .lender = fx_pipe_share(pipe)};
    return FX_OK;
}

static fx_status upload(fx_state_draft *draft, fx_masking *masking, const fx_pipe *masked,
                        fx_masking_request request, fx_bytes **message, fx_error *err)
{
    fx_party *party = draft->party;
    fx_pack_options feeding = {0};
    request.last = &party->state;
    FX_TRY(fx_masking_begin(masking, &request, err));
    draft->state = masking->next;
    draft->residual = masking->next.after[FX_PART_RESIDUAL];
    draft->state.after[FX_PART_RESIDUAL] = NULL;
    draft->state.after[FX_PART_BASE] = party->state.after[FX_PART_BASE];
    draft->state.subject = party->state.subject;
    FX_TRY(fx_state_draft_begin(draft, &feeding, err));
    FX_TRY(fx_masking_run(masking, feeding.on_chunk, feeding.user, err));
    fx_pack_options packing = {.subject = fx_span_of(request.subject), .in_haste = true};
    FX_TRY(fx_message_write(message, masked, masking->upload, packing, err));
    return fx_state_draft_commit(draft, **message, NULL, err);
}

fx_status fx_sender_send_masked(fx_sender *sender, const fx_pipe *masked, const fx_snapshot *model,
                                const fx_snapshot *base, double weight, fx_heading heading,
                                fx_bytes **message, fx_error *err)
{
    *message = NULL;
    FX_TRY(fx_check_round(heading.round, err));
    if (!masked->roster)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "start it with 'masked'",
                                 "the pipeline '%s' does not mask",
                                 fx_pipeline_name(&masked->pipeline).text);
    fx_masking_request request = {.pipeline = &masked->pipeline,
                                  .roster = masked->roster,
                                  .model = model->model,
                                  .base = base->model,
                                  .weight = weight,
                                  .round = heading.round,
                                  .subject = heading.subject ? heading.subject : "",
                                  .ctx = &masked->caller.ctx};
    fx_state_draft draft = {.party = fx_sender_party(sender)};
    fx_masking masking = {0};
    fx_status st = fx_party_enter(draft.party, err);
    if (st == FX_OK)
        st = upload(&draft, &masking, masked, request, message, err);
    fx_state_draft_release(&draft);
    fx_masking_release(&masking);
    fx_party_leave(draft.party);
    if (st != FX_OK) {
        fx_bytes_free(*message);
        *message = NULL;
    }
    return st;
}
