package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/durable"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node"
)

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "backup FILE", Short: "Copy the state folder of a running or stopped node", Args: cobra.ExactArgs(1),
		Long: `Writes a consistent copy of the state folder to FILE, as a tar archive. A FILE of - is standard output.
To restore it, stop the node and unpack the archive into an empty state folder.`,
		Example: "  sluice backup state.tar\n  sluice backup --config sluice.toml - | gzip > state.tar.gz",
	}
	s := settingsOf(command, stateFlag)
	command.RunE = does(func(ctx context.Context, args []string) error {
		cfg, err := s.load()
		if err != nil {
			return err
		}
		if args[0] == "-" {
			return backUp(ctx, os.Stdout, cfg)
		}
		return backUpToFile(ctx, args[0], cfg)
	})
	return command
}

// backUpToFile replaces an earlier backup only with a whole new one, and never replaces anything else.
func backUpToFile(ctx context.Context, path string, cfg *config.Config) error {
	if old, err := os.Open(path); err == nil {
		defer old.Close()
		if info, err := old.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > 0 && !state.IsBackup(old) {
			return usagef("%s exists and is not a backup: name another file", path)
		}
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot write %s (%w): name a file in a folder that this user may write", path, err)
	}
	defer func() { _ = file.Cleanup() }()
	if err := backUp(ctx, file, cfg); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	say(os.Stdout, "%s is backed up in %s.", cfg.StateDir, path)
	return nil
}

// backUp copies the folder itself or, if a node has it locked, asks that node.
func backUp(ctx context.Context, out io.Writer, cfg *config.Config) error {
	err := node.Backup(out, cfg)
	if !errors.Is(err, durable.ErrLocked) {
		return err
	}
	api, err := state.ReadLocalAPI(cfg.StateDir)
	if err == nil {
		err = download(ctx, out, api.URL+node.BackupPath, api.Token)
	}
	if err != nil {
		return fmt.Errorf("the process that has %s open gave no backup (%w): see its log, or stop it and run this again", cfg.StateDir, err)
	}
	return nil
}
