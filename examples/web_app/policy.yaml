rules:
  - tool: [list_todos, add_todo]
    decision: allow
  - tool: delete_todo
    decision: ask
    reason: Delete this item?
