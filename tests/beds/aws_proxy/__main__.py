import logging
import os
import sys
import threading

for name in [name for name in os.environ if name.startswith(("AWS_", "MOTO_"))]:
    del os.environ[name]
# moto reads these when it is imported.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    MOTO_IAM_LOAD_MANAGED_POLICIES="true",
    MOTO_EC2_LOAD_DEFAULT_AMIS="false",
    MOTO_ENABLE_AMI_VALIDATION="true",
    MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION="true",
    NO_PROXY="*",
)


def main() -> None:
    from moto.moto_server.threaded_moto_server import ThreadedMotoServer

    from . import scaling
    from .server import Control
    from .wire import Moto

    scaling.install()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    moto.start()
    control = Control(Moto(moto.get_host_and_port()[1]))
    threading.Thread(target=control.serve_forever, daemon=True).start()
    print(control.server_port, flush=True)
    sys.stdin.read()
    os._exit(0)


main()
