/* Follows one sender from message to message. */
#include <stdlib.h>

#include "pipelines/api/party.h"

struct fx_receiver {
    fx_party party;
};

fx_status fx_receiver_new(fx_receiver **receiver, const fx_pipe *pipe, fx_error *err)
{
    *receiver = malloc(sizeof **receiver);
    if (!*receiver)
        return fx_out_of_memory(err);
    fx_party_init(&(*receiver)->party, pipe, FX_KIND_RECEIVER);
    return FX_OK;
}

fx_status fx_receiver_receive(fx_receiver *receiver, fx_bytes message, fx_heading demand,
                              fx_snapshot **model, fx_error *err)
{
    fx_party *party = &receiver->party;
    pthread_mutex_lock(&party->lock);
    fx_snapshot *base = party->after[FX_PART_BASE];
    fx_status st = fx_pipe_decode(party->pipe, message, demand, &base, 1, model, err);
    /* A whole model always decodes, so a late copy of one could otherwise undo later rounds. */
    if (st == FX_OK && (!base || (*model)->model->round >= base->model->round))
        fx_party_set_part(party, FX_PART_BASE, *model);
    pthread_mutex_unlock(&party->lock);
    return st;
}

fx_snapshot *fx_receiver_base(fx_receiver *receiver)
{
    return fx_party_base(&receiver->party);
}

void fx_receiver_set_base(fx_receiver *receiver, fx_snapshot *base)
{
    fx_party_set_base(&receiver->party, base);
}

fx_status fx_receiver_save(fx_receiver *receiver, fx_bytes **state, fx_error *err)
{
    return fx_party_save(&receiver->party, state, err);
}

fx_status fx_receiver_restore(fx_receiver *receiver, fx_bytes state, fx_error *err)
{
    return fx_party_restore(&receiver->party, state, err);
}

void fx_receiver_free(fx_receiver *receiver)
{
    if (receiver)
        fx_party_release(&receiver->party);
    free(receiver);
}
