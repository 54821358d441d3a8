def show_state(cli, state):
    print(state.id, state.status, state.result, state.error)
