all:
  vars: &v {zone: a}
  children:
    db:
      hosts: {'d-[a:b]': {<<: *v}}
